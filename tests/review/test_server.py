import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

import raypath
from raypath.store.review_log import Log


@pytest.fixture
def ask(results):
    with raypath.serve_review(results) as page:
        link = urlsplit(page.link)
        token = link.query.removeprefix("token=")

        def request(path, body=None, **headers):
            with closing(HTTPConnection(link.hostname, link.port)) as connection:
                path = path.format(token=token, version=request.version)
                connection.request("GET" if body is None else "POST", path, body and json.dumps(body), headers)
                response = connection.getresponse()
                return response.status, response.read().decode(errors="replace"), response.headers

        request.version, request.port = "", link.port
        request.version = json.loads(request("/{token}/overview")[1])["version"]
        yield request


def test_only_the_token_on_the_page_s_own_address_gets_in(ask, results):
    status, _, headers = ask("/?token={token}")
    assert (status, "default-src 'none'" in headers["content-security-policy"]) == (200, True)
    for path in ("/", "/?token=wrong", "/wrong/overview", "/static/app.js", "/wrong/overview?token={token}", "/%C3%A9"):
        assert ask(path)[0] == 403
    body = {"reviewer": "ann", "answers": [{"core_id": "a_r01c01", "label": "tumor"}]}
    for headers in ({"Host": f"other.invalid:{ask.port}"}, {"Origin": "http://other.invalid"}, {"Origin": "null"}):
        assert ask("/{token}/api/answers?version={version}", body, **headers)[0] == 403
    assert not (results / "review").exists()
    assert ask("/{token}/api/answers?version={version}", body, Origin=f"http://127.0.0.1:{ask.port}")[0] == 200


def test_nothing_beyond_the_run_is_served(ask, results, tmp_path):
    (tmp_path / "private.txt").write_text("private")
    (results / "report.html").unlink()
    (results / "report.html").symlink_to(tmp_path / "private.txt")
    api = "/{token}/api/"
    for path in (
        "/{token}/report.html",
        "/{token}/static/../server.py",
        "/{token}/static/%2e%2e/server.py",
        api + "download?version={version}&name=../../private.txt",
        api + "pyramid?version={version}&slide=../private.txt",
        api + "tile?version={version}&slide=a&level=99&column=0&row=0",
        api + "crop?version={version}&id=a",
    ):
        assert ask(path)[0] == 404


def test_a_wrong_answer_saves_nothing_of_its_page(ask, results):
    good = {"core_id": "a_r01c01", "label": "tumor"}
    for reviewer, bad, status in [
        ("ann", {"label": "purple"}, 400),
        ("ann", {"core_id": "a_r02c02"}, 404),
        ("ann", {"comment": "x" * 2001}, 400),
        ("ann", {"comment": "\ud800"}, 400),
        (" ", {}, 400),
    ]:
        body = {"reviewer": reviewer, "answers": [good, good | bad]}
        assert ask("/{token}/api/answers?version={version}", body)[0] == status
    assert not (results / "review").exists()


def test_a_port_in_use_is_refused(results):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(raypath.UsageError, match="another --port"):
        raypath.serve_review(results, port=taken.getsockname()[1]).__enter__()


def test_writers_at_once_lose_nothing_after_a_torn_line(tmp_path):
    Log(tmp_path).append("core", "first", [{"number": 0}])
    with Log(tmp_path).path.open("a") as file:
        file.write('{"format_version": 1, "ki')
    assert len(Log(tmp_path).entries("core")) == 1

    def write(name):
        log = Log(tmp_path)
        for number in range(10):
            log.append("core", name, [{"number": number, "padding": "é" * 20_000}])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, "abcd"))
    log = Log(tmp_path)
    assert len({(one["reviewer"], one["number"]) for one in log.entries("core")}) == 41
    assert "1 unreadable line" in log.notes()[0]


def test_a_line_is_whole_when_it_is_synced_and_a_newer_format_is_refused(tmp_path, monkeypatch):
    log, synced = Log(tmp_path), []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(log.path.read_bytes()))
    log.append("core", "ann", [{}])
    assert synced[0] == log.path.read_bytes() != b""
    log.path.write_text('{"format_version": 2}\n')
    with pytest.raises(raypath.UsageError, match="Upgrade raypath"):
        Log(tmp_path).entries("core")
