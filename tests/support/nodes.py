"""A Ray cluster of real nodes on one machine, which reach each other and an S3 server, and nothing else.

A script calls `isolate`, which runs it again in network and process namespaces of its own. Each node then gets
further ones, and sees the machine's files read-only. It can write only to its own disk, which all call `Cluster.disk`.
"""

import itertools
import os
import secrets
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parents[2]
_SWITCH = "10.77.0.1"
_UNSHARE = ["unshare", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
# Without an address of its own, a bridge borrows a node's, and losing that node would cut the others off.
_BRIDGE = "ip link add name switch address 02:00:00:00:00:01 type bridge"
_NETWORK = f"ip link set lo up && {_BRIDGE} && ip addr add {_SWITCH}/24 dev switch"
_INSIDE = "RAYPATH_TEST_ISOLATED"


def obstacle():
    """Why there can be no such cluster here, if there is a reason."""
    if missing := [tool for tool in ("unshare", "nsenter", "ip", "taskset", "weed") if not shutil.which(tool)]:
        return f"needs {', '.join(missing)} on PATH"
    probe = f"{_NETWORK} && ip link add v0 type veth peer name eth0 && mount -o remount,bind,ro /"
    done = subprocess.run([*_UNSHARE, "-r", "sh", "-c", probe], capture_output=True, text=True)
    return f"namespaces are not allowed: {done.stderr.strip()}" if done.returncode else None


def isolate():
    """Whatever the script starts after this ends with it."""
    if _INSIDE not in os.environ:
        if reason := obstacle():
            sys.exit(f"No cluster: {reason}.")
        script = f'{_NETWORK} && ip link set switch up && "$@"; exit $?'
        environment = os.environ | {_INSIDE: "1", "PYTHONPATH": str(ROOT)}
        os.execvpe("unshare", [*_UNSHARE, "-r", "sh", "-c", script, "sh", *sys.orig_argv], environment)


class Node:
    def __init__(self, cluster, name, number, core, environment):
        self.address, self.disk = f"10.77.0.{number}", cluster.folder / name
        self._environment, self._core = cluster.environment | environment, core
        self._folder, self.programs = cluster.disk, []
        shutil.rmtree(self.disk / "ray", ignore_errors=True)
        self.disk.mkdir(exist_ok=True)
        # Without this file, a head asks cloud metadata addresses who hosts it.
        (self.disk / "ray_bootstrap_config.yaml").write_text("{}")
        mounts = (
            "".join(f"mount --bind {folder} {folder} && " for folder in cluster.shared)
            + f"mount --bind {self.disk} {cluster.disk} && mount -t tmpfs tmpfs /dev/shm && mount -o remount,bind,ro / "
            "&& echo ready && while sleep 1000; do :; done"
        )
        self._machine = psutil.Popen([*_UNSHARE, "sh", "-c", mounts], stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        with self._machine.stdout as said:
            assert (line := said.readline()) == b"ready\n", line
        self._init = self._machine.children()[0]
        plug = f"ip link add v{number} type veth peer name eth0 netns {self._init.pid}"
        subprocess.run(["sh", "-ec", f"{plug}; ip link set v{number} master switch up"], check=True)
        up = f"ip addr add {self.address}/24 dev eth0; ip link set eth0 up; ip route add default via {_SWITCH}"
        assert self.start("sh", "-ec", f"ip link set lo up; {up}").wait() == 0

    def start(self, *command, output=None, **environment):
        pinned = [] if self._core is None else ["taskset", "-c", str(self._core)]
        enter = ["nsenter", "-t", str(self._init.pid), "--net", "--mount", "--pid", "env", "-C", self._folder]
        words = [*map(str, [*enter, *pinned, *command])]
        environment = self._environment | environment
        self.programs.append(psutil.Popen(words, env=environment, stdout=output, stderr=output, text=True))
        return self.programs[-1]

    def run(self, *command, **environment):
        """The exit status, and all that was printed."""
        with tempfile.TemporaryFile("w+") as output:
            status = self.start(*command, output=output, **environment).wait()
            output.seek(0)
            return status, output.read()

    def processes(self, *words):
        """Those of this node whose command line holds any of `words`."""
        found = []
        for parent in (self._init, *self.programs):
            with suppress(psutil.Error):
                for process in parent.children(recursive=True):
                    with suppress(psutil.Error):
                        found += [process] if any(word in " ".join(process.cmdline()) for word in words) else []
        return found

    def kill(self):
        """As a power cut does."""
        with suppress(psutil.NoSuchProcess):
            self._init.kill()
        self._machine.wait()


class Cluster:
    """`nodes` are the running nodes by name. Those that start later can also write to the folders in `shared`."""

    def __init__(self, folder):
        from tests.support.s3 import Server, free_ports  # importing it needs the network to be up

        self.folder, self.disk, self.nodes, self._numbers = folder, folder / "disk", {}, itertools.count(2)
        self.disk.mkdir()
        self.shared = []
        # Its sockets in /tmp are named after its ports, so these must differ from those of any other server.
        self.s3 = Server(folder / "s3", _SWITCH, free_ports(_SWITCH)).start()
        os.environ.update(self.s3.environment)
        self.environment = self.s3.environment | {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "PYTHONPATH": str(ROOT),
            **dict.fromkeys(("HOME", "TMPDIR", "RAY_TMPDIR"), str(self.disk)),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "",
            "RAY_worker_niceness": "0",
            # Ray would take up to a minute to miss a node.
            "RAY_health_check_period_ms": "1000",
            "RAY_health_check_timeout_ms": "3000",
            "RAY_health_check_failure_threshold": "4",
        }

    def add(self, name, cpus=1, *options, core=None, **environment):
        """Start a node. The one named `head` comes first. A name that was used before has its old disk."""
        node = self.nodes[name] = Node(self, name, next(self._numbers), core, environment)
        place = ["--head", "--include-dashboard=false"] if name == "head" else [f"--address={self.address}"]
        own = [f"--node-ip-address={node.address}", f"--num-cpus={cpus}", "--object-store-memory=200000000"]
        status, printed = node.run("ray", "start", "--disable-usage-stats", *place, *own, *options)
        assert status == 0, printed
        return node

    def remove(self, name):
        self.nodes.pop(name).kill()

    @property
    def address(self):
        return f"{self.nodes['head'].address}:6379"

    def command(self, *words):
        return ["raypath", "run", *words, "--address", self.address]

    def run(self, *words, **environment):
        return self.nodes["head"].run(*self.command(*words), **environment)

    def submit(self, *words, options=()):
        """The head must have been started with --include-dashboard=true."""
        entrypoint = shlex.join(["raypath", "run", *map(str, words)])
        submit = ["ray", "job", "submit", "--address=http://127.0.0.1:8265", *options]
        return self.nodes["head"].run(*submit, "--", "sh", "-c", entrypoint)


@contextmanager
def cluster():
    assert _INSIDE in os.environ, "call isolate() first"
    with tempfile.TemporaryDirectory(dir="/tmp", prefix="nodes-", ignore_cleanup_errors=True) as folder:
        made = Cluster(Path(folder))
        try:
            yield made
        finally:
            for name in list(made.nodes):
                made.remove(name)
            made.s3.stop()


def succeed(result):
    status, printed = result
    assert status == 0, printed
    return printed


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.1)
    return found
