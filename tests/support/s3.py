"""A real S3 server for tests: SeaweedFS.

Importing this module points the process at the server's address. That happens as tests are collected, and so before
the shared Ray starts, whose workers inherit the variables just as a user's do.
"""

import json
import os
import random
import secrets
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from pyarrow import fs

from raypath.io.buckets import bucket
from raypath.io.files import as_path

BUCKET, KEY, SECRET = "raypath", "test-key", "test-secret-never-shown"
# This key may not ask about the bucket, nor read outside one folder. It may write anywhere, since SeaweedFS lets only
# such a key delete several files at once.
NARROW_KEY, NARROW_FOLDER = "narrow-key", f"{BUCKET}/lab/results/model"
_PORTS = 8
_SHARED = pytest.StashKey()


def free_ports(host="127.0.0.1"):
    """The first of enough free ports in a row, between those of Ray's workers and those that the system hands out."""
    for _ in range(100):
        first = random.Random().randrange(20_000, 32_000)
        try:
            with ExitStack() as stack:
                for port in range(first, first + _PORTS):
                    stack.enter_context(socket.create_server((host, port)))
            return first
        except OSError as error:
            last = error
    raise last


def environment(host, port):
    """What a client needs, and what keeps it from asking a cloud's metadata address."""
    return {
        "AWS_ENDPOINT_URL": f"http://{host}:{port}",
        "AWS_ENDPOINT_URL_S3": f"http://{host}:{port}",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_SESSION_TOKEN": "",
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


class Server:
    """`stop` ends it for good. `outage` only takes its S3 port away for a while."""

    def __init__(self, folder, host, port):
        self.folder, self.host, self.port = folder, host, port
        self.environment = environment(host, port)
        self.processes, self._warm = {}, False

    def start(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        user = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
        rights = [f"List:{BUCKET}", f"Read:{NARROW_FOLDER}*", f"Write:{BUCKET}"]
        narrow = {"name": "narrow", "credentials": [{"accessKey": NARROW_KEY, "secretKey": SECRET}], "actions": rights}
        (self.folder / "users.json").write_text(json.dumps({"identities": [user, narrow]}))
        ports = [f"{part}.port{kind}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")]
        options = {name: self.port + number for number, name in enumerate(ports, 2)}
        options |= {"dir": self.folder, "ip": self.host, "filer": "true", "volume.max": 100, "volume.minFreeSpace": 0}
        self._run("server", options | {"master.telemetry": "false", "master.peers": "none"})
        self._open_gateway()
        return self

    def ready(self):
        """After its first file, SeaweedFS 4.18 takes no other until 15 s from its start. Tests can set up meanwhile."""
        if not self._warm:
            self._write()
            self._warm = True
        return self

    @contextmanager
    def outage(self):
        """Gives a function that kills the S3 server. It is back after the block, with all that it held."""
        try:
            yield lambda: self._end("s3")
        finally:
            self._end("s3")
            self._open_gateway()

    def stop(self):
        for part in list(self.processes):
            self._end(part)
        for port in range(self.port, self.port + _PORTS):
            for path in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                path.unlink(missing_ok=True)

    def _run(self, part, options):
        command = ["weed", part, f"-ip.bind={self.host}", *(f"-{name}={value}" for name, value in options.items())]
        with (self.folder / "weed.log").open("ab") as log:
            self.processes[part] = subprocess.Popen(command, stdout=log, stderr=log, cwd=self.folder)

    def _end(self, part):
        self.processes[part].kill()
        self.processes[part].wait()

    def _open_gateway(self):
        options = {"port": self.port, "port.grpc": self.port + 1, "port.iceberg": 0, "config": "users.json"}
        self._run("s3", options | {"filer": f"{self.host}:{self.port + 6}.{self.port + 7}"})
        try:
            self._write()
        except BaseException:
            self.stop()
            raise
        bucket.cache_clear()

    def _write(self):
        files = fs.S3FileSystem(
            access_key=KEY,
            secret_key=SECRET,
            region="us-east-1",
            endpoint_override=self.environment["AWS_ENDPOINT_URL"],
            request_timeout=30,
            allow_bucket_creation=True,
            retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=1),
        )
        deadline = time.monotonic() + 90
        while True:
            try:
                files.create_dir(BUCKET)
                with files.open_output_stream(f"{BUCKET}/ready") as file:
                    file.write(b"ready")
                return
            except OSError:
                if any(one.poll() is not None for one in self.processes.values()) or time.monotonic() > deadline:
                    raise
                time.sleep(0.1)

    def new_folder(self):
        self.ready()
        return as_path(f"s3://{BUCKET}/{secrets.token_hex(4)}")

    def copy(self, folder):
        """A new remote folder with the files of a local one."""
        remote = self.new_folder()
        for path in folder.rglob("*"):
            if path.is_file():
                (remote / path.relative_to(folder)).write_bytes(path.read_bytes())
        return remote


def start_s3(folder, host="127.0.0.1", port=None):
    """A running server that listens only at `host`, on `port` and the seven after it. Call its `stop`."""
    return Server(folder, host, port or free_ports(host)).start().ready()


_PORT = free_ports()
os.environ.update(environment("127.0.0.1", _PORT))


@pytest.fixture(scope="session")
def s3(pytestconfig, tmp_path_factory):
    """One server, however many modules import this fixture. Write below its `new_folder()`."""
    if not shutil.which("weed"):
        pytest.skip("put SeaweedFS's `weed` on PATH to test against S3")
    if _SHARED not in pytestconfig.stash:
        pytestconfig.stash[_SHARED] = Server(tmp_path_factory.mktemp("s3"), "127.0.0.1", _PORT).start()
        pytestconfig.add_cleanup(pytestconfig.stash[_SHARED].stop)
    return pytestconfig.stash[_SHARED]
