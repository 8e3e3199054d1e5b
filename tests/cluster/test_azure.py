import base64

import pytest

from sparktf import _store_access
from sparktf.store.failures import NotAllowedError
from sparktf.store.location import Location
from tests.support.azure import HOST, ROOT, start_azurite
from tests.support.store_contract import check_files_are_whole_or_absent, check_store
from tests.support.store_fits import check_fit_resume_and_export


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with start_azurite(tmp_path_factory.mktemp("azure")) as settings:
        yield settings


@pytest.fixture(autouse=True)
def settings(server, monkeypatch):
    monkeypatch.setattr(_store_access, "_settings", dict(server))


def test_azure_is_a_store():
    check_store(Location.parse(f"{ROOT}/contract"))
    check_files_are_whole_or_absent(Location.parse(f"{ROOT}/whole"))


def test_a_wrong_key_is_not_tried_again(server):
    wrong = base64.b64encode(b"wrong").decode()
    _store_access.adopt(server | {f"fs.azure.account.key.{HOST}": wrong})
    with pytest.raises(NotAllowedError, match="Cannot write abfs://"):
        Location.parse(f"{ROOT}/file").write(b"content")


@pytest.mark.full
def test_a_fit_resumes(spark, server, set_conf, tmp_path):
    for name, value in server.items():
        set_conf(name, value)
    check_fit_resume_and_export(spark, ROOT, tmp_path)
