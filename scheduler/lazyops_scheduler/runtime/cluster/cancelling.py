"""Having `Client.cancel` stop the work behind a persisted array, by letting go of its keys.

Dask's scheduler fails an assertion when it is to cancel a key with a dependent that no client wants, and then drops the
client's connection and all of its futures. The keys of a persisted array have such dependents.
"""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Iterable
from typing import Any

_OURS: weakref.WeakSet[Any] = weakref.WeakSet()


def release_on_cancel(futures: Iterable[Any]) -> None:
    """Have a Client let go of these futures if it is asked to cancel them. Other values among them are ignored."""
    if (distributed := sys.modules.get("distributed")) is not None:
        _OURS.update(future for future in futures if isinstance(future, distributed.Future))
        if _OURS:
            _wrap_cancel(distributed)


@functools.cache
def _wrap_cancel(distributed: Any) -> None:
    cancel = distributed.Client._cancel

    async def _cancel(self: Any, futures: Any, *arguments: Any, **options: Any) -> None:
        found = distributed.futures_of(futures)
        for key in {future.key for future in found if future in _OURS}:
            self._release_key(key)
        await cancel(self, [future for future in found if future not in _OURS], *arguments, **options)

    distributed.Client._cancel = _cancel
