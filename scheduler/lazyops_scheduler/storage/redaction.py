"""Keeping the passwords and tokens of URLs out of labels and errors."""

from __future__ import annotations

import re
from collections.abc import Iterator

# Without a colon, the part before "@" is a secret only on the web: Azure names a container there, and SSH a user.
_LOGIN = re.compile(r"(?<=://)[^\s/@:]*:[^\s/]*(?=@)|(?:(?<=http://)|(?<=https://))[^\s/?]+(?=@)")
_QUERY = re.compile(r"(https?://[^\s?'\"]*\?)[^\s'\"]+")


def redacted(text: str) -> str:
    """Return text in which each URL has stars for its login and its query."""
    return _QUERY.sub(r"\1***", _LOGIN.sub("***", text))


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an error and those that a traceback would show before it."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def showable(error: BaseException) -> BaseException | None:
    """Return an error to name as the cause of another, or None if its traceback would show a secret."""
    return error if all(redacted(text) == text for text in map(str, causes(error))) else None
