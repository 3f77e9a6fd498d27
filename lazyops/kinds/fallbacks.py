"""The calls that dask.array's own code gets right on each kind of chunk. No other is left to it.

It ignores a mask without a word wherever NumPy's function does, and on SciPy's chunks it mostly fails inside a task.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lazyops.kinds.rules import SHARED_RULES, short_name

_OF_ANY_CHUNKS = """
    apply_gufunc array as_gufunc asanyarray asarray astype atleast_1d atleast_2d around block blocks blockwise coarsen
    compress concat concatenate conj conjugate delete elemwise empty_like flip fliplr flipud from_array from_delayed
    full_like hstack imag isreal map_blocks map_overlap moveaxis nan_to_num ones_like real rechunk reduction roll
    rollaxis rot90 round shuffle squeeze stack store T tile to_device to_hdf5 to_npy_stack to_zarr transpose
    unify_chunks vindex vstack zeros_like fft.fftshift fft.ifftshift
"""
_OF_MASKED = """
    all amax amin any append apply_over_axes argmax argmin atleast_3d clip cumprod cumsum diff dstack ediff1d
    expand_dims flatten insert item max mean min moment nanargmax nanargmin nancumprod nancumsum nanmax nanmean nanmin
    nanprod nanstd nansum nanvar prod ptp ravel repeat reshape reshape_blockwise std sum swapaxes take var where
    reductions.cumreduction
"""
"""`where` sees the values under a mask, as NumPy's does by design."""
_OF_SCIPY = "broadcast_arrays diff dot mean sum take"

_RIGHT_ON_MASKED = frozenset([*SHARED_RULES, *_OF_ANY_CHUNKS.split(), *_OF_MASKED.split()])
_RIGHT_ON_SCIPY = frozenset([*SHARED_RULES, *_OF_ANY_CHUNKS.split(), *_OF_SCIPY.split()])


def subject(dotted_name: str, args: Sequence[Any]) -> str:
    """Return the name of what a call does: its own, or that of its ufunc or of the ufunc's method."""
    if (name := short_name(dotted_name)) != "__array_ufunc__":
        return "matmul" if name.endswith("matmul__") else name
    ufunc, method = args[1:3]
    return str(ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}")


def dask_is_right(chunk_type: type, dotted_name: str, args: Sequence[Any]) -> bool:
    """Return whether a call on masked chunks or on SciPy's may be left to dask.array."""
    name, is_masked = subject(dotted_name, args), issubclass(chunk_type, np.ma.MaskedArray)
    if short_name(dotted_name) == "__array_ufunc__":
        return args[1].signature is None and args[2] == "__call__"
    if name.startswith(("__", "ma.", "overlap.")):
        return not name.endswith("sliding_window_view")
    return name in (_RIGHT_ON_MASKED if is_masked else _RIGHT_ON_SCIPY)
