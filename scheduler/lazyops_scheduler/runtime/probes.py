"""What a cluster's workers are asked before any task is sent to them."""

from __future__ import annotations

import re
import tempfile
import weakref
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import lazyops_scheduler
from lazyops_scheduler.errors import LazyopsError, StorageError

_CHECKED: weakref.WeakKeyDictionary[Any, dict[str, str]] = weakref.WeakKeyDictionary()
"""For each client, the workers that have our version, each with what decides how it rounds."""
_SHARING: weakref.WeakKeyDictionary[Any, bool] = weakref.WeakKeyDictionary()
_THIS_MACHINE = re.compile(r"inproc://|\w+://(127\.[\d.]+|\[::1\]|localhost):")


def _ask(client: Any, question: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
    """Return each worker's answer. One that dies meanwhile has none, and will run no task either."""
    answers: dict[str, Any] = client.run(question, *arguments, on_error="ignore")
    return answers


def _some(addresses: Collection[str]) -> str:
    others = len(addresses) - 1
    return f"the worker {min(addresses)}" + (f" (and {others} more)" if others else "")


def check_workers(client: Any, addresses: Iterable[str] | None = None) -> bool:
    """Raise unless every worker has this version of lazyops, and return whether they all round alike.

    Nobody is asked if all of `addresses` have been before.
    """

    # Local, so that it is pickled by value and a worker without lazyops can answer.
    def installation() -> tuple[str | None, str]:
        import platform

        try:
            import numpy

            import lazyops_scheduler as theirs
        except ImportError:
            return None, ""
        features = getattr(numpy._core._multiarray_umath, "__cpu_features__", {})  # type: ignore[attr-defined]
        return theirs.__version__, repr((platform.machine(), platform.libc_ver(), numpy.__version__, features))

    known = _CHECKED.get(client, {})
    if addresses is None or not known.keys() >= set(addresses):
        _CHECKED.pop(client, None)
        answers = _ask(client, installation)
        ours = lazyops_scheduler.__version__
        for found in {version for version, _ in answers.values()} - {ours}:
            who = _some([address for address, (version, _) in answers.items() if version == found])
            has = "does not have lazyops" if found is None else f"has lazyops {found}"
            raise LazyopsError(f"{who} {has}, and the client has {ours}. Install that version on every worker.")
        known = _CHECKED[client] = {address: rounding for address, (_, rounding) in answers.items()}
    return len(set(known.values())) <= 1


def shares_temporary_folder(client: Any, addresses: Collection[str]) -> bool:
    """Return whether the workers see the client's temporary folder, and any that joins them will too.

    A worker on another machine could not reach those that listen on loopback, so it will not join them.
    """
    if not addresses or not all(map(_THIS_MACHINE.match, addresses)):
        return False
    if client not in _SHARING:
        try:
            with tempfile.NamedTemporaryFile(prefix="lazyops-") as marker:
                check_paths(client, {marker.name: ""})
            _SHARING[client] = True
        except OSError:
            _SHARING[client] = False
    return _SHARING[client]


def check_paths(client: Any, remedies: Mapping[str, str]) -> None:
    """Raise, with a path's remedy, unless every worker sees every path."""

    def first_missing(paths: list[str]) -> str | None:
        import os

        return next((path for path in paths if not os.path.exists(path)), None)

    answers = _ask(client, first_missing, list(remedies)) if remedies else {}
    for path in filter(None, answers.values()):
        who = _some([address for address, missing in answers.items() if missing == path])
        raise StorageError(f"{who} cannot see {path}. {remedies[path]}")
