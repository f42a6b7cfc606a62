import ipaddress
import json
import re
import shlex
import shutil
import subprocess

import pytest

from tests.support.economy import ECONOMY
from tests.support.studies import raypath_command

NAMESPACE = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
# The namespace gets an address and a route that lead nowhere, so that code which looks for a network finds one.
NETWORK = (
    "ip link set lo up && ip link add near type veth peer name far && ip link set near up && ip link set far up && "
    "ip address add 198.51.100.2/24 dev near && ip route add default dev near"
)


def can_trace():
    tools = all(map(shutil.which, ("unshare", "strace", "ip")))
    return tools and subprocess.run([*NAMESPACE, "sh", "-c", NETWORK], capture_output=True).returncode == 0


@pytest.mark.skipif(not can_trace(), reason="needs strace, ip and network namespaces")
def test_the_demo_neither_connects_nor_listens_beyond_loopback(tmp_path):
    trace, home = tmp_path / "trace", tmp_path / "home"
    home.mkdir()
    calls = "trace=connect,bind,listen,sendto,sendmsg,sendmmsg"
    traced = [
        "strace",
        "-f",
        "-qq",
        "--seccomp-bpf",
        "-yy",
        "-s",
        "0",
        "-e",
        calls,
        "-e",
        "signal=none",
        "-o",
        str(trace),
    ]
    script = f"{NETWORK} && exec {shlex.join([*traced, *raypath_command('demo')])}"
    # Nothing is inherited: MLflow, for one, keeps quiet of its own accord when it sees CI or pytest.
    environment = {"HOME": str(home), "PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "LANG": "C.UTF-8"} | ECONOMY
    environment["RAY_ADDRESS"] = "local"  # jobs this small would start no Ray
    done = subprocess.run(
        [*NAMESPACE, "sh", "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "generated" in done.stdout
    assert "models:/raypath-demo-tma/1" in done.stdout + done.stderr
    assert json.loads((tmp_path / "raypath-demo/evaluation/metrics.json").read_text())["balanced_accuracy"] > 0.9
    assert json.loads((tmp_path / "raypath-demo/markers-evaluation/metrics.json").read_text())["icc"] > 0.95

    def beyond_loopback(text):
        address = ipaddress.ip_address(text)
        return not (getattr(address, "ipv4_mapped", None) or address).is_loopback

    lines = trace.read_text().splitlines()
    addressed = [
        (line, found[1]) for line in lines if (found := re.search(r'inet_(?:addr|pton)\([^"]*"([^"]+)"', line))
    ]
    listeners = [line for line in lines if re.search(r" listen\(\d+<TCP", line)]
    assert len(addressed) > 20
    assert len(listeners) > 3
    assert [line for line, address in addressed if " bind(" not in line and beyond_loopback(address)] == []
    assert [line for line in listeners if not re.search(r"127\.0\.0\.1|\[::1\]", line)] == []
    assert [line for line, _ in addressed if "htons(53)" in line] == []
    assert not (home / ".ray").exists()
