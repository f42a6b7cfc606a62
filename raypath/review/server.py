"""Serve a review on loopback, and keep it in step with its folder."""

import secrets
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import uvicorn
from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from raypath.errors import RaypathError, UsageError
from raypath.review.desk import Desk
from raypath.review.guard import HOST, Guard
from raypath.review.requests import MAX_BODY_BYTES
from raypath.review.results import UnknownError
from raypath.review.routes import READS, WRITES, Query, report
from raypath.review.scans import MovedError

_STATIC = Path(__file__).with_name("static")


class _ChangedError(RaypathError):
    """The page shows results that a job has replaced since."""


_STATUS = {UnknownError: 404, _ChangedError: 409, MovedError: 410, UsageError: 400}


class Site:
    """`reviewer` signs the answers; without one, the page asks for a name."""

    def __init__(self, open_desk: Callable[[], Desk], reviewer: str | None) -> None:
        self._open_desk, self._reviewer, self._lock = open_desk, reviewer, threading.Lock()
        self.desk, self._outdated = open_desk(), False

    def app(self, token: str) -> Starlette:
        page = (_STATIC / "index.html").read_text(encoding="utf-8").replace("TOKEN", token)
        routes = [
            Route("/", lambda request: HTMLResponse(page)),
            Mount(f"/{token}/static", StaticFiles(directory=_STATIC)),
            Route(f"/{token}/overview", lambda request: _respond(self._overview)),
            Route(f"/{token}/report.html", lambda request: _respond(lambda: report(self.desk, Query()))),
            Route(f"/{token}/api/{{name}}", self._api, methods=["GET", "POST"]),
        ]
        return Starlette(routes=routes)

    def close(self) -> None:
        self.desk.close()

    def _overview(self) -> dict[str, Any]:
        """A page that loads gets the folder as it is now."""
        with self._lock:
            if self._outdated or not self.desk.results.is_current():
                old, self.desk, self._outdated = self.desk, self._open_desk(), False
                old.close()
        return self.desk.overview() | {"reviewer": self._reviewer}

    async def _api(self, request: Request) -> Response:
        body = bytearray()
        async for chunk in request.stream():
            if len(body := body + chunk) > MAX_BODY_BYTES:
                return JSONResponse({"error": f"A request may have at most {MAX_BODY_BYTES:,} bytes."}, 413)
        name, query = request.path_params["name"], Query(request.query_params)
        sent = bytes(body) if request.method == "POST" else None
        return await run_in_threadpool(_respond, lambda: self._call(name, query, sent))

    def _call(self, name: str, query: Query, body: bytes | None) -> Any:
        desk = self.desk
        if name not in (READS if body is None else WRITES):
            raise UnknownError("There is no such address.")
        if query["version"] != desk.results.version or not desk.results.is_current():
            raise _ChangedError("A job has run in this folder again, and ids may mean other cores. Reload the page.")
        if body is None:
            return READS[name](desk, query)
        answer = WRITES[name](desk, body)
        self._outdated |= name == "folder"
        return answer


def _respond(work: Callable[[], Any]) -> Response:
    try:
        answer = work()
    except ValidationError as error:
        first = error.errors()[0]
        return JSONResponse({"error": f"{' '.join(map(str, first['loc'])) or 'The request'}: {first['msg']}."}, 400)
    except RaypathError as error:
        return JSONResponse({"error": str(error)}, _STATUS.get(type(error), 422))
    return answer if isinstance(answer, Response) else JSONResponse(answer)


@contextmanager
def serving(site: Site, port: int | None) -> Iterator[str]:
    """The link to the page, which is served until the block ends. Raises UsageError if the port is taken."""
    try:
        listener = socket.create_server((HOST, port or 0))
    except OSError as error:
        raise UsageError(f"Port {port} cannot be used: {error.strerror}. Choose another --port.") from None
    with listener, closing(site):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or small answers wait 40 ms
        token, port = secrets.token_hex(16), listener.getsockname()[1]
        app = Guard(site.app(token), token, port)
        settings = uvicorn.Config(
            app, ws="none", lifespan="off", log_config=None, access_log=False, proxy_headers=False, loop="asyncio"
        )
        server = uvicorn.Server(settings)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            while not server.started:
                thread.join(0.01)
                if not thread.is_alive():
                    raise RaypathError("The review's server did not start.")
            yield f"http://{HOST}:{port}/?token={token}"
        finally:
            server.should_exit = True
            thread.join(10)
