"""The errors, as the layers of lazyops import them."""

from lazyops_scheduler.errors import (
    AxisError,
    DeviceError,
    DTypeError,
    IndexingError,
    LazyopsError,
    MemoryBudgetError,
    ShapeError,
    StorageError,
)

__all__ = [
    "AxisError",
    "DTypeError",
    "DeviceError",
    "IndexingError",
    "LazyopsError",
    "MemoryBudgetError",
    "ShapeError",
    "StorageError",
]
