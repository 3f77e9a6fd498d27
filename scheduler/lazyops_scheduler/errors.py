"""The errors of lazyops. They live in the lowest layer because tasks raise them too."""

from typing import Any

import numpy.exceptions


class LazyopsError(Exception):
    """Base of every error that lazyops raises on purpose."""

    def __reduce__(self) -> str | tuple[Any, ...]:
        # tblib, which distributed installs, rebuilds an error that has no such method of its own without calling its
        # class. That fails for a MemoryError, and loses the message of an AxisError.
        return super().__reduce__()


class ShapeError(LazyopsError, ValueError):
    """Shapes, lengths or chunks that do not fit together."""


class DTypeError(LazyopsError, TypeError):
    """A dtype that the operation does not take, or a value that the dtype cannot hold."""


class IndexingError(LazyopsError, IndexError):
    """An index that is out of range, or of a kind that cannot index."""


class AxisError(LazyopsError, numpy.exceptions.AxisError):
    """An axis that the array does not have, or one given twice. Like NumPy's, it is a ValueError and an IndexError."""


class DeviceError(LazyopsError, ValueError):
    """An unknown or unavailable device, or operands on different devices."""


class MemoryBudgetError(LazyopsError, MemoryError):
    """Work that cannot fit the memory budget, or a plan past a stated limit."""


class StorageError(LazyopsError, OSError):
    """A file or store that cannot be read or written."""
