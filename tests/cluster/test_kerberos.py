"""HDFS with a real KDC. Spark has a keytab, and no Python process has a ticket."""

from contextlib import contextmanager

import pytest

from tests.support.downloads import PROGRAMS, ROOT
from tests.support.hadoop import TOKEN_SECONDS, USER, start_hadoop
from tests.support.kerberos import start_kdc
from tests.support.servers import program

pytestmark = pytest.mark.timeout(600)
OTHER_DEFAULT = "--conf=spark.hadoop.fs.defaultFS=file:///"


@contextmanager
def secured_hadoop(home, nodes):
    with start_kdc(home, USER) as realm, start_hadoop(home, nodes, realm) as hadoop:
        yield hadoop


def with_keytab(hadoop):
    often = "--conf=spark.security.credentials.renewalRatio=0.2"
    return f"--principal={USER}", f"--keytab={hadoop.realm.keytab(USER)}", often


def check_a_fit_outlives_its_tokens(hadoop, seconds, *options):
    folder = hadoop.home / "notes"
    folder.mkdir()
    options += (*with_keytab(hadoop), f"--conf=spark.executorEnv.PYTHONPATH={ROOT}")

    program = PROGRAMS / "outliving_tokens.py"
    hadoop.submit(*options, program, str(seconds), folder, PYTHONPATH=str(ROOT))

    assert (folder / "killed").exists()
    secrets = [bytes.fromhex(each.stem) for each in folder.glob("*.secret")]
    assert len(secrets) > 1
    logs = [hadoop.home / "submit.log", *hadoop.home.glob("logs/**/std*")]
    printed = b"".join(each.read_bytes() for each in logs)
    assert printed.count(b"Relaunching the workers") == 1
    assert b"SERUUw" not in printed  # how a token file begins in Base64
    for secret in secrets:
        assert secret not in printed and repr(secret)[2:-1].encode() not in printed


@pytest.fixture(scope="module")
def hdfs(tmp_path_factory):
    with secured_hadoop(tmp_path_factory.mktemp("kerberos"), nodes=0) as hadoop:
        yield hadoop


def reach(hadoop, *options):
    store = f"{hadoop.uri}/user/{USER}/reached"
    hadoop.submit("--master=local[1]", *options, PROGRAMS / "reaching_hdfs.py", store)
    return (hadoop.home / "submit.log").read_text()


def test_python_uses_the_tokens_of_a_file_system_that_spark_is_told_of(hdfs):
    named = f"--conf=spark.kerberos.access.hadoopFileSystems={hdfs.uri}"

    assert f"belongs to {USER}" in reach(hdfs, *with_keytab(hdfs), OTHER_DEFAULT, named)


@pytest.mark.full
def test_without_a_token_the_error_comes_at_once_and_a_ticket_helps(hdfs):
    refusal = reach(hdfs, *with_keytab(hdfs), OTHER_DEFAULT).partition("Raised: ")[2]
    assert "spark.kerberos.access.hadoopFileSystems" in refusal and "run kinit" in refusal
    assert "has been failing" not in refusal

    hdfs.run(program("kinit"), "-k", "-t", hdfs.realm.keytab(USER), USER)
    try:
        assert f"belongs to {USER}" in reach(hdfs)
    finally:
        hdfs.run(program("kdestroy"))


@pytest.mark.full
def test_a_fit_outlives_the_tokens_that_only_the_jvm_has(hdfs):
    """As on Kubernetes, where Spark sends them to its executors' JVMs and writes no file."""
    check_a_fit_outlives_its_tokens(hdfs, TOKEN_SECONDS + 5, "--master=local[1]")


@pytest.mark.full
def test_a_fit_outlives_the_tokens_of_its_yarn_containers(tmp_path):
    with secured_hadoop(tmp_path, nodes=1) as hadoop:
        options = ["--master=yarn", "--num-executors=1"]
        check_a_fit_outlives_its_tokens(hadoop, 60 + TOKEN_SECONDS, *options)
