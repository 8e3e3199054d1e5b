"""Apache Hadoop on loopback: a NameNode, a DataNode, a ResourceManager and two NodeManagers."""

import os
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from hdfs_native import Client

from tests.support.downloads import PROGRAMS, SPARK_HOME, jars, spark_submit
from tests.support.kerberos import DAEMON, WEB, Realm
from tests.support.servers import QUICK_JVM, free_port, program, run_to_end, running, wait_until

USER = "alice"  # not the account that the daemons and containers run as
TOKEN_SECONDS = 20  # for how long a delegation token holds, unless YARN renews it


@dataclass(frozen=True)
class Hadoop:
    home: Path
    uri: str
    realm: Realm | None = None  # with Kerberos

    @property
    def environment(self):
        """The variables that a user of this cluster has set."""
        identity = self.realm.environment if self.realm else {"HADOOP_USER_NAME": USER}
        return {"HADOOP_CONF_DIR": str(self.home / "conf"), **identity}

    @property
    def spark_conf(self):
        """What fits an application to this small cluster."""
        return {
            "spark.yarn.jars": f"local:{SPARK_HOME}/jars/*",
            "spark.yarn.maxAppAttempts": "1",
            "spark.yarn.appMasterEnv.SPARK_LOCAL_IP": "127.0.0.1",
            "spark.executorEnv.SPARK_LOCAL_IP": "127.0.0.1",
            "spark.driver.extraJavaOptions": QUICK_JVM,
            "spark.executor.extraJavaOptions": QUICK_JVM,
            "spark.yarn.am.extraJavaOptions": QUICK_JVM,
            "spark.ui.enabled": "false",
            "spark.sql.shuffle.partitions": "2",
        }

    @property
    def files(self):
        """An HDFS client with the superuser's rights."""
        return Client(self.uri)

    def submit(self, *arguments, **variables):
        self.run(*spark_submit(self.spark_conf, *arguments), **variables)

    def run(self, *command, **variables):
        try:
            variables = {**os.environ, **self.environment, **variables}
            run_to_end(command, self.home / "submit.log", env=variables, cwd=self.home)
        finally:  # in cluster mode, the driver prints to the first container's log
            for log in sorted(self.home.glob("logs/*/*/*_000001/stdout"), key=os.path.getmtime)[
                -1:
            ]:
                print(log.read_text()[-6000:])


def java_home():
    return Path(os.environ.get("JAVA_HOME") or Path(program("java")).resolve().parents[1])


@contextmanager
def start_hadoop(home, nodes=2, realm=None, yarn_settings=None):
    hadoop = Hadoop(home, f"hdfs://{'localhost' if realm else '127.0.0.1'}:{free_port()}", realm)
    (home / "conf").mkdir()
    for name, settings in _site_files(hadoop).items():
        more = _with_kerberos(realm).get(name, {}) if realm else {}
        more |= yarn_settings if yarn_settings and name == "yarn-site.xml" else {}
        write_site_file(home / "conf" / name, settings | more)
    classpath = f"{home}/conf:{jars('hadoop')}/*:{SPARK_HOME}/jars/*"
    command = [java_home() / "bin/java", "-Xmx1g", *QUICK_JVM.split(), "-cp", classpath]
    command += ["--add-opens=java.base/java.lang=ALL-UNNAMED"]
    command += [PROGRAMS / "Hadoop.java", home, str(nodes), USER]
    variables = {**os.environ, "JAVA_HOME": str(java_home())}
    variables |= {"HADOOP_CONF_DIR": str(home / "conf"), **(realm.environment if realm else {})}
    log = home / "hadoop.log"
    with running(command, log, stdin=subprocess.PIPE, env=variables, cwd=home) as process:
        wait_until(lambda: (home / "ready").exists() or process.poll() is not None, "Hadoop")
        assert process.poll() is None, log.read_text()[-6000:]
        try:
            yield hadoop
        finally:
            process.communicate(timeout=60)


def _site_files(hadoop):
    any_port = "127.0.0.1:0"
    manager = ["address", "scheduler.address", "resource-tracker.address", "admin.address"]
    disks = "yarn.nodemanager.disk-health-checker"
    queue = "yarn.scheduler.capacity"
    return {
        "core-site.xml": {"fs.defaultFS": hadoop.uri, "hadoop.tmp.dir": hadoop.home / "data"},
        "daemons-site.xml": {"fs.AbstractFileSystem.file.impl": "Hadoop$LocalDisk"},
        "hdfs-site.xml": {
            "dfs.replication": 1,
            "dfs.namenode.http-address": any_port,
            "dfs.datanode.hostname": "127.0.0.1",
            **{f"dfs.datanode.{name}address": any_port for name in ["", "http.", "ipc."]},
        },
        "yarn-site.xml": {
            **{
                f"yarn.resourcemanager.{name}": f"127.0.0.1:{free_port()}"
                for name in [*manager, "webapp.address"]
            },
            **{
                f"yarn.nodemanager.{name}address": any_port
                for name in ["", "localizer.", "webapp."]
            },
            "yarn.nodemanager.hostname": "127.0.0.1",
            "yarn.resourcemanager.nodemanagers.heartbeat-interval-ms": 200,
            # Room for one executor of conf/yarn.properties and one driver on each node.
            "yarn.nodemanager.resource.memory-mb": 10240,
            f"{disks}.enable": "false",
            # At start it still gives up on a disk that is 90% full, however much room is left.
            f"{disks}.max-disk-utilization-per-disk-percentage": 100,
        },
        "capacity-scheduler.xml": {
            f"{queue}.root.queues": "default",
            f"{queue}.root.default.capacity": 100,
            f"{queue}.maximum-am-resource-percent": 1,
        },
    }


def _with_kerberos(realm):
    keytab = realm.keytab("daemons")
    return {
        "core-site.xml": {"hadoop.security.authentication": "kerberos"},
        "hdfs-site.xml": {
            **{f"dfs.{name}.kerberos.principal": DAEMON for name in ["namenode", "datanode"]},
            **{f"dfs.{name}.keytab.file": keytab for name in ["namenode", "datanode"]},
            "dfs.web.authentication.kerberos.principal": WEB,
            "dfs.block.access.token.enable": "true",
            "dfs.data.transfer.protection": "authentication",
            "ignore.secure.ports.for.testing": "true",
            "dfs.namenode.delegation.token.renew-interval": TOKEN_SECONDS * 1000,
            # hdfs-native does not use a token in the last minute of this time.
            "dfs.namenode.delegation.token.max-lifetime": (60 + 2 * TOKEN_SECONDS) * 1000,
        },
        "yarn-site.xml": {
            **{f"yarn.{name}.principal": DAEMON for name in ["resourcemanager", "nodemanager"]},
            **{f"yarn.{name}.keytab": keytab for name in ["resourcemanager", "nodemanager"]},
            "yarn.nodemanager.env-whitelist": "JAVA_HOME,HADOOP_CONF_DIR,PATH,JAVA_TOOL_OPTIONS",
        },
    }


def write_site_file(path, settings):
    root = ElementTree.Element("configuration")
    for name, value in settings.items():
        entry = ElementTree.SubElement(root, "property")
        ElementTree.SubElement(entry, "name").text = name
        ElementTree.SubElement(entry, "value").text = str(value)
    ElementTree.ElementTree(root).write(path)
