"""HDFS with a real KDC. Spark has a keytab, and no Python process has a ticket."""

from contextlib import contextmanager

import pytest

from tests.support.downloads import PROGRAMS, ROOT
from tests.support.hadoop import TOKEN_SECONDS, USER, start_hadoop
from tests.support.kerberos import start_kdc

pytestmark = pytest.mark.timeout(600)


@contextmanager
def secured_hadoop(home, nodes):
    with start_kdc(home, USER) as realm, start_hadoop(home, nodes, realm) as hadoop:
        yield hadoop


def check_a_fit_outlives_its_tokens(hadoop, seconds, *options):
    folder = hadoop.home / "notes"
    folder.mkdir()
    login = [f"--principal={USER}", f"--keytab={hadoop.realm.keytab(USER)}"]
    login += [f"--conf=spark.executorEnv.PYTHONPATH={ROOT}"]
    login += ["--conf=spark.security.credentials.renewalRatio=0.2"]

    hadoop.submit(*login, *options, PROGRAMS / "outliving_tokens.py", str(seconds), folder)

    assert (folder / "killed").exists()
    secrets = [bytes.fromhex(each.stem) for each in folder.glob("*.secret")]
    assert len(secrets) > 1
    logs = [hadoop.home / "submit.log", *hadoop.home.glob("logs/**/std*")]
    printed = b"".join(each.read_bytes() for each in logs)
    assert printed.count(b"Relaunching the workers") == 1
    assert b"SERUUw" not in printed  # how a token file begins in Base64
    for secret in secrets:
        assert secret not in printed and repr(secret)[2:-1].encode() not in printed


def test_a_fit_outlives_the_tokens_that_only_the_jvm_has(tmp_path):
    """As on Kubernetes, where Spark sends them to its executors' JVMs and writes no file."""
    with secured_hadoop(tmp_path, nodes=0) as hadoop:
        check_a_fit_outlives_its_tokens(hadoop, TOKEN_SECONDS + 10, "--master=local[1]")


@pytest.mark.full
def test_a_fit_outlives_the_tokens_of_its_yarn_containers(tmp_path):
    with secured_hadoop(tmp_path, nodes=1) as hadoop:
        options = ["--master=yarn", "--num-executors=1"]
        check_a_fit_outlives_its_tokens(hadoop, 60 + 2 * TOKEN_SECONDS, *options)
