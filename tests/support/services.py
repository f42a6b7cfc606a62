"""Real servers on loopback: PostgreSQL, MLflow and Prometheus, and a relay that makes outages."""

import json
import os
import select
import shutil
import signal
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
import time
import urllib.parse
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

HOST, PASSWORD = "127.0.0.1", "database-secret"


def free_port():
    with socket.create_server((HOST, 0)) as probe:
        return probe.getsockname()[1]


def until(condition, seconds=120):
    """The first true value of `condition`, which may raise OSError meanwhile."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(OSError):
            if value := condition():
                return value
        time.sleep(0.1)
    return condition()


def fetch(url):
    with urllib.request.urlopen(url, timeout=30) as answer:
        return answer.read()


@contextmanager
def running(command, ready, log, stop=signal.SIGKILL, **options):
    with log.open("wb") as file:
        process = subprocess.Popen(command, stdout=file, stderr=file, start_new_session=True, **options)
    try:
        assert until(lambda: process.poll() is not None or ready())
        assert process.poll() is None, log.read_text()
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, stop)
        process.wait()


def postgres_programs():
    """The folder of PostgreSQL's server, which Debian keeps off PATH, or None."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return found and Path(found).resolve().parent


@contextmanager
def postgres():
    """The URI of an empty database."""
    programs, port = postgres_programs(), free_port()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        options = {"cwd": folder}
        if os.geteuid() == 0:  # it refuses to run as root
            options["user"] = "nobody"
            shutil.chown(folder, "nobody")
        (folder / "password").write_text(PASSWORD)
        create = [programs / "initdb", "-D", "data", "-U", "mlflow", "-A", "password", "--pwfile=password", "--no-sync"]
        subprocess.run([*create, "-E", "UTF8", "--no-locale"], check=True, capture_output=True, **options)
        serve = [programs / "postgres", "-D", "data", "-F", "-h", HOST, "-p", str(port), "-k", ""]
        log = folder / "log"
        with running(serve, lambda: "ready to accept" in log.read_text(), log, signal.SIGINT, **options):
            yield f"postgresql+psycopg://mlflow:{PASSWORD}@{HOST}:{port}/postgres"


@contextmanager
def mlflow_server(database, artifacts, environment, folder):
    """The port of a server that is started as the cluster guide says."""
    port = free_port()
    command = [sys.executable, "-m", "mlflow", "server", "--host", HOST, "--port", str(port), "--workers", "1"]
    environment = environment | {
        "MLFLOW_BACKEND_STORE_URI": database,
        "MLFLOW_ARTIFACTS_DESTINATION": artifacts,
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_ENABLE_AI_GATEWAY": "false",
    }
    health = f"http://{HOST}:{port}/health"
    with running(command, lambda: fetch(health), folder / "mlflow.log", env=os.environ | environment, cwd=folder):
        yield port


class _Relaying(socketserver.BaseRequestHandler):
    def handle(self):
        relay, asked = self.server, b""
        with suppress(OSError), socket.create_connection((HOST, relay.target)) as server:
            while True:
                source = select.select([self.request, server], [], [])[0][0]
                if not (data := source.recv(1 << 16)) or relay.mode == "down":
                    return
                if source is server:
                    if lost := next((call for call in relay.lose_answer if call.encode() in asked), None):
                        relay.lose_answer.remove(lost)
                        return
                    asked = b""
                    self.request.sendall(data)
                elif isinstance(relay.mode, int) and data.startswith((b"GET ", b"POST ")):
                    self._refuse(relay.mode)
                    return
                elif relay.mode == "up":
                    asked += data
                    server.sendall(data)
                elif data.startswith((b"GET ", b"POST ")):
                    relay.ignored += 1

    def _refuse(self, status):
        """The connection ends, or the request's unread body would run into the next request."""
        self.request.sendall(b"HTTP/1.1 %d No\r\nContent-Length: 0\r\nConnection: close\r\n\r\n" % status)
        while self.request.recv(1 << 16):
            pass


@contextmanager
def relay_to(port):
    """Stands before a server, at `.uri`. Set `.mode` to "up", "down", "silent" or an HTTP status to answer with.

    Each call that `.lose_answer` names is carried out once without its answer getting back. `.ignored` counts
    the calls that met with silence.
    """
    with socketserver.ThreadingTCPServer((HOST, 0), _Relaying) as relay:
        relay.daemon_threads, relay.target, relay.mode, relay.lose_answer = True, port, "up", []
        relay.ignored = 0
        relay.uri = f"http://{HOST}:{relay.server_address[1]}"
        threading.Thread(target=relay.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield relay
        finally:
            relay.mode = "down"
            relay.shutdown()


@contextmanager
def prometheus(config, folder):
    """A function that gives the series of a query."""
    address = f"{HOST}:{free_port()}"
    command = ["prometheus", f"--config.file={config}", f"--web.listen-address={address}"]

    def query(text):
        return json.loads(fetch(f"http://{address}/api/v1/query?query={urllib.parse.quote(text)}"))["data"]["result"]

    with running(command, lambda: fetch(f"http://{address}/-/ready"), folder / "prometheus.log", cwd=folder):
        yield query
