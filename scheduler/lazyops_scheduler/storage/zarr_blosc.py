"""A store that keeps truncated chunks away from Blosc. This module imports zarr, so it is imported on first use."""

from __future__ import annotations

from typing import Any

from zarr.storage import WrapperStore

from lazyops_scheduler.storage.zarr_codecs import declared_size


class BloscGuard(WrapperStore[Any]):
    """A store whose objects are each one Blosc buffer."""

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        value = await super().get(key, prototype, byte_range)
        if value is not None and byte_range is None:
            declared_size("blosc", value.as_numpy_array())
        return value
