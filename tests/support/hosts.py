"""A Spark standalone cluster whose hosts are network namespaces, joined by a bridge.

Nothing changes in the machine's own network: the bridge is in the head's namespace.
"""

import os
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from tests.support.downloads import SPARK_HOME
from tests.support.servers import QUICK_JVM, program, running, wait_until

HEAD, WORKERS = "10.0.0.1", ("10.0.0.2", "10.0.0.3")
MASTER = f"spark://{HEAD}:7077"


@dataclass(frozen=True)
class Host:
    address: str

    @property
    def namespace(self):
        return f"sparktf-{os.getpid()}-{self.address}"

    def command(self, *arguments):
        variables = [f"SPARK_{name}={self.address}" for name in ("LOCAL_IP", "LOCAL_HOSTNAME")]
        variables += [f"SPARK_HOME={SPARK_HOME}"]
        return [program("ip"), "netns", "exec", self.namespace, "env", *variables, *arguments]

    def ip(self, *commands):
        batch = ["ip", "-netns", self.namespace, "-batch", "-"]
        subprocess.run(batch, input="\n".join(commands), text=True, check=True)

    def limit(self, rate):
        """What it sends, to a rate like "1gbit". None takes the limit off."""
        # The smallest bucket that holds the kernel's largest packet.
        queue = f"tbf rate {rate} burst 70kb latency 50ms" if rate else "noqueue"
        command = f"tc -netns {self.namespace} qdisc replace dev eth0 root {queue}"
        subprocess.run(command.split(), check=True)

    def processes(self):
        return subprocess.check_output(["ip", "netns", "pids", self.namespace], text=True).split()

    def switch_off(self):
        # Only what this test started can be in a namespace that it made.
        subprocess.run(["kill", "-KILL", *self.processes()], capture_output=True)


class Standalone:
    def __init__(self, home, conf, stack):
        self.head, self._home, self._stack = Host(HEAD), home, stack
        options = " ".join([QUICK_JVM, *(f"-D{name}={value}" for name, value in conf.items())])
        self._daemon = ["env", f"SPARK_DAEMON_JAVA_OPTS={options}", SPARK_HOME / "bin/spark-class"]

    def start_master(self):
        master = [*self._daemon, "org.apache.spark.deploy.master.Master", "--host", HEAD]
        log = self._home / "master.log"
        self._stack.enter_context(running(self.head.command(*master), log))
        wait_until(lambda: "ALIVE" in log.read_text(), "the master")

    def start_worker(self, host):
        mount = ["sh", "-c", 'mount -t tmpfs tmpfs "$0" && exec "$@"', self._home / "unshared"]
        worker = [*self._daemon, "org.apache.spark.deploy.worker.Worker", "--cores", "1"]
        worker += ["--work-dir", self._home / f"work-{host.address}", MASTER]
        log = self._home / f"{host.address}.log"
        self._stack.enter_context(running(host.command(*mount, *worker), log))


@contextmanager
def start_standalone(home, conf):
    """Each worker has a disk of its own at `home / "unshared"`."""
    (home / "unshared").mkdir()
    with network(WORKERS) as hosts, ExitStack() as stack:
        cluster = Standalone(home, conf, stack)
        cluster.start_master()
        for host in hosts:
            cluster.start_worker(host)
        yield cluster


@contextmanager
def network(addresses):
    """A host for each address, each with a cable to the head's switch."""
    head, hosts = Host(HEAD), list(map(Host, addresses))
    with ExitStack() as stack:
        stack.enter_context(_namespace(head))
        head.ip("link add switch type bridge", *_configured("switch", HEAD))
        for index, host in enumerate(hosts):
            stack.enter_context(_namespace(host))
            cable = f"link add port{index} type veth peer name eth0 netns {host.namespace}"
            head.ip(cable, f"link set port{index} master switch up")
            host.ip(*_configured("eth0", host.address))
        yield hosts


def _configured(device, address):
    return [f"address add {address}/24 dev {device}", f"link set {device} up", "link set lo up"]


@contextmanager
def _namespace(host):
    subprocess.run([program("ip"), "netns", "add", host.namespace], check=True)
    try:
        yield
    finally:
        host.switch_off()
        subprocess.run(["ip", "netns", "delete", host.namespace], check=True)
