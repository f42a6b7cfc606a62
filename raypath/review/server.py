"""Serve a review on loopback."""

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
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from raypath.errors import RaypathError, UsageError
from raypath.review.guard import CLOSED, HOST, Guard
from raypath.review.links import NotYoursError
from raypath.review.requests import MAX_BODY_BYTES
from raypath.review.results import UnknownError
from raypath.review.routes import Query, report
from raypath.review.scans import MovedError
from raypath.review.site import ChangedError, Site
from raypath.store.review_log import UnwritableError

_STATIC = Path(__file__).with_name("static")
_FINISHED = "/finished"  # below a token, the review of the results that Finish has made
# The page sends a request again after a status of 500 or more, and takes any other as final.
_STATUS = {
    UsageError: 400,
    NotYoursError: 403,
    UnknownError: 404,
    ChangedError: 409,
    MovedError: 410,
    UnwritableError: 503,
}


def _application(site: Site) -> Starlette:
    page = (_STATIC / "index.html").read_text(encoding="utf-8")

    def index(request: Request) -> Response:
        return HTMLResponse(page.replace("TOKEN", request.query_params["token"]))

    def index_of_finished(request: Request) -> Response:
        return HTMLResponse(page.replace("TOKEN", request.path_params["token"] + _FINISHED))

    routes = [
        Route("/", index),
        Route(CLOSED, lambda request: PlainTextResponse("Thank you. Your link is closed.")),
        Route(f"/{{token}}{_FINISHED}/", index_of_finished),
        *_routes("/{token}" + _FINISHED, site.finished),
        *_routes("/{token}", lambda: site),
    ]
    return Starlette(routes=routes)


def _routes(root: str, site: Callable[[], Site]) -> list[BaseRoute]:
    """All that a page asks for. It finds `root` from the address of its scripts."""

    def overview(request: Request) -> Response:
        return _respond(lambda: site().overview(request.path_params["token"]))

    async def api(request: Request) -> Response:
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                return JSONResponse({"error": f"A request may have at most {MAX_BODY_BYTES:,} bytes."}, 413)
        token = request.path_params["token"]
        name = request.path_params["name"]
        query = Query(request.query_params)
        if request.method == "POST":
            return await run_in_threadpool(_respond, lambda: site().write(token, name, query, bytes(body)))
        return await run_in_threadpool(_respond, lambda: site().read(token, name, query))

    return [
        Mount(root + "/static", StaticFiles(directory=_STATIC)),
        Route(root + "/overview", overview),
        Route(root + "/report.html", lambda request: _respond(lambda: report(site().review))),
        Route(root + "/api/{name}", api, methods=["GET", "POST"]),
    ]


def _respond(work: Callable[[], Any]) -> Response:
    try:
        answer = work()
    except ValidationError as error:
        first = error.errors()[0]
        field = " ".join(map(str, first["loc"])) or "The request"
        return JSONResponse({"error": f"{field}: {first['msg']}."}, 400)
    except RaypathError as error:
        return JSONResponse({"error": str(error)}, _STATUS.get(type(error), 422))
    return answer if isinstance(answer, Response) else JSONResponse(answer)


@contextmanager
def serving(site: Site, port: int | None) -> Iterator[Callable[[], dict[str | None, str]]]:
    """Serve the page until the block ends. Gives a function for the links by owner. Raises UsageError."""
    try:
        listener = socket.create_server((HOST, port or 0))
    except OSError as error:
        raise UsageError(f"Port {port} cannot be used: {error.strerror}. Choose another --port.") from None
    with listener, closing(site):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or small answers wait 40 ms
        port = listener.getsockname()[1]
        app = Guard(_application(site), site.links, port)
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
            yield lambda: {name: f"http://{HOST}:{port}/?token={token}" for name, token in site.links.tokens().items()}
        finally:
            server.should_exit = True
            thread.join(10)
