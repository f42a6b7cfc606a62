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
from contextlib import ExitStack

import pytest
from pyarrow import fs

from raypath.store.buckets import bucket
from raypath.store.files import as_path

BUCKET, KEY, SECRET = "raypath", "test-key", "test-secret-never-shown"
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
    def __init__(self, folder, host, port):
        self.folder, self.host, self.port = folder, host, port
        self.environment = environment(host, port)

    def start(self):
        """Return once the bucket takes a file. After `stop`, it comes back with what it held."""
        self.folder.mkdir(parents=True, exist_ok=True)
        user = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
        (self.folder / "users.json").write_text(json.dumps({"identities": [user]}))
        ports = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
        options = {name: self.port + number for number, name in enumerate(ports)} | {
            "dir": self.folder,
            "ip": self.host,
            "ip.bind": self.host,
            "master.telemetry": "false",
            "master.peers": "none",
            "master.resumeState": "false",  # else a restart waits for an election
            "master.volumeSizeLimitMB": 256,
            "volume.max": 100,
            "volume.minFreeSpace": 0,
            "s3": "true",
            "s3.config": self.folder / "users.json",
            "s3.port.iceberg": 0,
        }
        with (self.folder / "weed.log").open("ab") as log:
            command = ["weed", "server", *(f"-{name}={value}" for name, value in options.items())]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, cwd=self.folder)
        try:
            self._wait()
        except BaseException:
            self.stop()
            raise
        bucket.cache_clear()
        return self

    def _wait(self):
        files = fs.S3FileSystem(
            access_key=KEY,
            secret_key=SECRET,
            region="us-east-1",
            endpoint_override=self.environment["AWS_ENDPOINT_URL"],
            allow_bucket_creation=True,
            retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=1),
        )
        deadline = time.monotonic() + 90
        while True:
            try:
                files.create_dir(BUCKET)
                with files.open_output_stream(f"{BUCKET}/ready") as file:
                    file.write(b"ready" * 1000)
                return
            except OSError:
                if self.process.poll() is not None or time.monotonic() > deadline:
                    raise
                time.sleep(0.1)

    def stop(self):
        self.process.kill()
        self.process.wait()
        for part, port in (("s3", self.port), ("filer", self.port + 6)):
            as_path(f"/tmp/seaweedfs-{part}-{port}.sock").unlink(missing_ok=True)

    def new_folder(self):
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
    return Server(folder, host, port or free_ports(host)).start()


_PORT = free_ports()
os.environ.update(environment("127.0.0.1", _PORT))


@pytest.fixture(scope="session")
def s3(pytestconfig, tmp_path_factory):
    """One server, however many modules import this fixture."""
    if not shutil.which("weed"):
        pytest.skip("put SeaweedFS's `weed` on PATH to test against S3")
    if _SHARED not in pytestconfig.stash:
        pytestconfig.stash[_SHARED] = start_s3(tmp_path_factory.mktemp("s3"), port=_PORT)
        pytestconfig.add_cleanup(pytestconfig.stash[_SHARED].stop)
    return pytestconfig.stash[_SHARED]
