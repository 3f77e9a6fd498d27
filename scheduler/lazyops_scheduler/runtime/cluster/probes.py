"""What a cluster's workers are asked before any task is sent to them."""

from __future__ import annotations

import contextlib
import re
import tempfile
import time
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import lazyops_scheduler
from lazyops_scheduler.buffers import Buffer
from lazyops_scheduler.errors import LazyopsError, StorageError
from lazyops_scheduler.plan.stages import Stage
from lazyops_scheduler.runtime.store import Store

_SHARE_IT = "Keep the array on a file system that every worker mounts at the same path, or in an object store."
_SHARE_SPILLS = (
    "This run has to spill: set lazyops.spill-directory to a folder that the client and every worker share, or to the "
    "URL of an object store."
)
_SECONDS_BETWEEN_CHECKS = 2.0


class _Checked(NamedTuple):
    """The workers that have our version, and the ways in which they round."""

    identities: frozenset[str]
    roundings: set[str]


_CHECKED: weakref.WeakKeyDictionary[Any, _Checked] = weakref.WeakKeyDictionary()
_SHARING: weakref.WeakKeyDictionary[Any, bool] = weakref.WeakKeyDictionary()
_THIS_MACHINE = re.compile(r"inproc://|\w+://(127\.[\d.]+|\[::1\]|localhost):")


def _ask(client: Any, question: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
    """Return each worker's answer. One that dies meanwhile has none, and will run no task either."""
    answers: dict[str, Any] = client.run(question, *arguments, on_error="ignore")
    return answers


def _describe_workers(addresses: Collection[str]) -> str:
    others = len(addresses) - 1
    return f"the worker {min(addresses)}" + (f" (and {others} more)" if others else "")


def identity_of(address: str, local_directory: str) -> str:
    """Return what tells workers apart. One that restarts on a fixed port has its old address, but a new folder."""
    return f"{address} {local_directory}"


def identities_of(workers: Mapping[str, Any]) -> frozenset[str]:
    """Return the identities of the workers that `scheduler_info` lists."""
    return frozenset(identity_of(address, facts["local_directory"]) for address, facts in workers.items())


def installation() -> Callable[[], tuple[str | None, str]]:
    """Return a function that gives the version of lazyops in its process, and what decides how that rounds."""

    # Local, so that it is pickled by value and a worker without lazyops can answer.
    def installed() -> tuple[str | None, str]:
        import platform

        try:
            import numpy

            import lazyops_scheduler as theirs
        except ImportError:
            return None, ""
        features = getattr(numpy._core._multiarray_umath, "__cpu_features__", {})  # type: ignore[attr-defined]
        return theirs.__version__, repr((platform.machine(), platform.libc_ver(), numpy.__version__, features))

    return installed


def check_workers(client: Any, workers: Mapping[str, Any] | None = None) -> set[str]:
    """Raise unless every worker has this version of lazyops, and return the ways in which they round.

    Nobody is asked if all of `workers`, which are as `scheduler_info` lists them, have been before.
    """
    known = _CHECKED.get(client)
    if workers is None or known is None or not known.identities >= identities_of(workers):
        answers = _ask(client, installation())
        ours = lazyops_scheduler.__version__
        for found in {version for version, _ in answers.values()} - {ours}:
            _CHECKED.pop(client, None)
            who = _describe_workers([address for address, (version, _) in answers.items() if version == found])
            has = "does not have lazyops" if found is None else f"has lazyops {found}"
            raise LazyopsError(f"{who} {has}, and the client has {ours}. Install that version on every worker.")
        answered = {address: facts for address, facts in (workers or {}).items() if address in answers}
        known = _CHECKED[client] = _Checked(identities_of(answered), {rounding for _, rounding in answers.values()})
    return known.roundings


def checking_joiners(client: Any) -> Callable[[], None]:
    """Return a function to call while a run waits, which now and then checks the workers that have joined.

    One that cannot unpickle what a task needs from another worker never reports it, so the run would wait for ever.
    """
    due = time.monotonic() + _SECONDS_BETWEEN_CHECKS

    def check() -> None:
        nonlocal due
        if time.monotonic() > due and client.status == "running":
            with contextlib.suppress(OSError):  # The run itself finds out whether the cluster is gone.
                check_workers(client, client.scheduler_info(n_workers=-1)["workers"])
            due = time.monotonic() + _SECONDS_BETWEEN_CHECKS

    return check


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
        raise unseen_path_error(
            [address for address, missing in answers.items() if missing == path], path, remedies[path]
        )


def unseen_path_error(addresses: Collection[str], path: str, remedy: str) -> StorageError:
    """Return the error for a path that some workers cannot see."""
    return StorageError(f"{_describe_workers(addresses)} cannot see {path}. {remedy}")


def paths_of(stages: Sequence[Stage], store: Store) -> dict[str, str]:
    """Return the paths that workers must see, each with what to do if they cannot."""
    paths: dict[str, str] = {}
    for stage in stages:
        for reader in stage.readers:
            paths.update(dict.fromkeys(reader.paths(), _SHARE_IT))
        for target in stage.targets:
            if not isinstance(target, Buffer):
                paths.update(dict.fromkeys(target.paths(), _SHARE_IT))
            elif (scratch := store[target].scratch) is not None:
                paths.update(dict.fromkeys(scratch.paths(), _SHARE_SPILLS))
    return paths
