"""Where the cluster tests find Spark, jars and servers. The last two are fetched once."""

import hashlib
import shutil
import subprocess
from pathlib import Path

import pyspark

from tests.support.servers import program

ROOT = Path(__file__).parents[2]
SPARK_HOME = Path(pyspark.__file__).parent
PROGRAMS = ROOT / "tests/cluster/programs"
_CACHE = ROOT / ".cache"
_POM = ROOT / "tests/cluster/pom.xml"


def spark_submit(conf, *arguments):
    confs = [f"--conf={name}={value}" for name, value in conf.items()]
    return ["env", f"SPARK_HOME={SPARK_HOME}", SPARK_HOME / "bin/spark-submit", *confs, *arguments]


def jars(profile):
    """The directory with the jars of one profile of the POM, at PySpark's Hadoop version."""
    version = next(SPARK_HOME.glob("jars/hadoop-client-api-*.jar")).stem.rpartition("-")[2]
    directory = _CACHE / f"{profile}-{version}-{hashlib.sha256(_POM.read_bytes()).hexdigest()[:8]}"
    if not (directory / "ready").exists():
        command = [program("mvn"), "--batch-mode", "--quiet", "--file", _POM, f"-P{profile}"]
        command += [f"-Dhadoop.version={version}", f"-DoutputDirectory={directory}"]
        command += ["-DexcludeGroupIds=io.netty,org.slf4j,commons-codec"]  # Spark has its own
        subprocess.run([*command, "dependency:copy-dependencies"], check=True, timeout=240)
        (directory / "ready").touch()
    return directory


def seaweedfs():
    prefix = _CACHE / "seaweedfs"
    found = shutil.which("weed") or shutil.which("weed", path=prefix / "bin")
    if not found:
        conda = shutil.which("mamba") or shutil.which("conda") or program("micromamba")
        command = [conda, "create", "--yes", "--quiet", "--prefix", prefix, "--override-channels"]
        subprocess.run([*command, "-c", "conda-forge", "seaweedfs"], check=True, timeout=240)
    return found or prefix / "bin/weed"


def azurite():
    prefix = _CACHE / "azurite"
    server = prefix / "node_modules/.bin/azurite-blob"
    if not server.exists():
        command = [program("npm"), "install", "--silent", "--ignore-scripts", "--no-audit"]
        subprocess.run([*command, "--prefix", prefix, "azurite@3.35.0"], check=True, timeout=240)
    return server


if __name__ == "__main__":
    jars("hadoop")
    jars("s3")
    seaweedfs()
    azurite()
