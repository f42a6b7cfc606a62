"""The links to a page, and whose each is."""

import secrets
import threading
from collections.abc import Iterable, Sequence

from raypath.errors import RaypathError, UsageError
from raypath.review.requests import tidy_name


class NotYoursError(RaypathError):
    """A request was made in another name than that of its link."""


class Links:
    """Each of `reviewers` gets a token that signs with their name only. With none, there is one open token.

    Raises UsageError for a name that cannot be one.
    """

    def __init__(self, reviewers: Sequence[str]) -> None:
        self._owners: dict[str, str | None] = {}
        self._lock = threading.Lock()
        try:
            names = {tidy_name(name).lower(): tidy_name(name) for name in reviewers}
        except ValueError as error:
            raise UsageError(f"--reviewer: {error}.") from None
        owners: list[str | None] = list(names.values())
        for owner in owners or [None]:
            self._add(owner)

    def tokens(self) -> dict[str | None, str]:
        """By owner, as they are now."""
        return {owner: token for token, owner in list(self._owners.items())}

    def admits(self, token: str) -> bool:
        given = token.encode(errors="replace")
        return any(secrets.compare_digest(given, known.encode()) for known in list(self._owners))

    def owner(self, token: str) -> str | None:
        """None for the open token."""
        return self._owners.get(token)

    def claim(self, name: str, taken: Iterable[str]) -> str:
        """A new token for a name that has neither a link nor, by `taken`, any answers. Raises NotYoursError."""
        with self._lock:
            in_use = {other.lower() for other in (*taken, *self._owners.values()) if other}
            if name.lower() in in_use:
                raise NotYoursError(
                    f"{name} has begun to read, and goes on through their own link. Ask whoever runs "
                    "`raypath review` for it. If you are someone else, give another name."
                )
            return self._add(name)

    def replace(self, token: str) -> None:
        """Close a link. Its owner gets a new one, which only whoever runs the server is told."""
        with self._lock:
            if token in self._owners:
                self._add(self._owners.pop(token))

    def _add(self, owner: str | None) -> str:
        token = secrets.token_hex(16)
        self._owners[token] = owner
        return token
