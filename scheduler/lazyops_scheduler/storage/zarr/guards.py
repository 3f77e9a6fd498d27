"""Stores that catch truncated objects where zarr-python would not. This imports zarr, so it is loaded on first use."""

from __future__ import annotations

from typing import Any

from zarr.storage import WrapperStore

from lazyops_scheduler.storage.zarr.codecs import declared_size


class BloscGuard(WrapperStore[Any]):
    """A store whose objects are each one Blosc buffer."""

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        value = await super().get(key, prototype, byte_range)
        if value is not None and byte_range is None:
            declared_size("blosc", value.as_numpy_array())
        return value


class ShardGuard(WrapperStore[Any]):
    """A store of shards. Some versions of zarr-python read an empty one as if it were missing."""

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        value = await super().get(key, prototype, byte_range)
        if value is not None and not len(value):
            raise ValueError("it is truncated: it has no bytes")
        return value
