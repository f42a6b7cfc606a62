"""The review page, without a browser."""

import json
from urllib.parse import urlencode
from urllib.request import Request, urlopen


class Page:
    """What the review page asks of its server when the reader clicks."""

    def __init__(self, link):
        self._root = link.replace("?token=", "")
        self.reload()

    def reload(self):
        self._version = self._ask("overview")["version"]

    def get(self, name, **query):
        return self._ask(f"api/{name}?{urlencode(query | {'version': self._version})}")

    def post(self, name, **body):
        signed = json.dumps({"reviewer": "reader", **body}).encode()
        return self._ask(f"api/{name}?{urlencode({'version': self._version})}", signed)

    def _ask(self, address, body=None):
        with urlopen(Request(f"{self._root}/{address}", body)) as answer:
            return json.load(answer)
