"""The functions of xarray, flox, SciPy and scikit-learn that lazyops changes, because no public hook serves.

`import lazyops` calls `install`, and each package is patched as soon as it has been imported. So nothing depends on
what ran before. Calls on other arrays run as they did. A package that expects dask.array's arrays needs no patch.
"""

from __future__ import annotations

import functools
import inspect
import pkgutil
import warnings
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, NamedTuple

from lazyops.array_object.array import Array
from lazyops.array_object.sparse import is_sparse
from lazyops.interop.diverting import divert
from lazyops.interop.imports import when_imported
from lazyops.interop.sklearn import fitted_models, view_writers

Function = Callable[..., Any] | str
"""A function, or its name as `module:name` within `lazyops.interop`, if that module imports the patched package."""


class Patch(NamedTuple):
    """One function of another package, and the calls of it that go to one of ours."""

    target: str
    """As `module:name` or `module:Class.method`."""
    parameters: str
    """The names with which its signature must begin, and after a `*` those that it must have anywhere."""
    replacement: Function
    """Takes the original function, and then the arguments of the call."""
    applies: Function
    """Takes the arguments of the call."""


def _any_lazy(*args: Any, **kwargs: Any) -> bool:
    return any(isinstance(value, Array) for value in (*args, *kwargs.values()))


def _lazy_beside_sparse(*args: Any, **_: Any) -> bool:
    return _any_lazy(*args) and any(map(is_sparse, args))


def _is_standard(data: Any, *_: Any, **__: Any) -> bool:
    return type(data) is Array


def _decline(*_: Any) -> Any:
    return NotImplemented


_HOLDS_LAZY = "xarray.contents:holds_lazy"
_LABELLED = ("DataArray", "Dataset", "DataTree")
_LENGTHENING = """
    __mod__ casefold cat center format ljust normalize partition repeat replace rjust rpartition slice_replace translate
    wrap zfill
"""

_ONE_KIND = (
    # xarray holds only arrays of `lazyops.da`, which the packages above it know as dask.array's.
    Patch("xarray.core.variable:as_compatible_data", "data", "xarray.operations:as_dask_class", _is_standard),
    Patch("xarray:map_blocks", "func obj args", "xarray.operations:map_labelled_blocks", _HOLDS_LAZY),
    # xarray would refuse to choose a manager, since its own claims every Dask collection.
    Patch("xarray.namedarray.parallelcompat:get_chunked_array_type", "args", "xarray.operations:manager", _any_lazy),
)

_SPEED = (
    Patch("xarray.core.utils:contains_only_chunked_or_numpy", "obj", "xarray.groups:without_flox", _HOLDS_LAZY),
    *(
        Patch(
            f"xarray.core.groupby:{kind}GroupByBase.reduce",
            "self func dim",
            "xarray.groups:reduce",
            "xarray.groups:groups_lazily",
        )
        for kind in ("DataArray", "Dataset")
    ),
    Patch(
        "xarray.core.groupby:GroupBy.quantile", "self q dim", "xarray.groups:quantile", "xarray.groups:groups_lazily"
    ),
    Patch(
        "xarray.computation.rolling:DataArrayRolling._array_reduce",
        "self * array_agg_func bottleneck_move_func rolling_agg_func keep_attrs",
        "xarray.windows:reduce_rolling",
        "xarray.windows:takes_rolling",
    ),
    Patch("xarray:Variable.rolling_window", "self", "xarray.windows:windows_in_chunks", _HOLDS_LAZY),
    Patch("xarray:Variable.rank", "self dim pct", "xarray.ranks:rank", "xarray.ranks:is_real"),
    Patch(
        "xarray.computation.weighted:Weighted._weighted_quantile",
        "self da q dim skipna",
        "xarray.ranks:weighted_quantile",
        "xarray.ranks:weighs_real",
    ),
    Patch("xarray.core.duck_array_ops:push", "array n axis method", "xarray.windows:push", _any_lazy),
    Patch("xarray.core.duck_array_ops:least_squares", "lhs rhs rcond skipna", "xarray.fits:least_squares", _any_lazy),
    Patch(
        "xarray.core.missing:interpolate_variable",
        "var indexes_coords method kwargs",
        "xarray.interpolation:interpolate",
        _HOLDS_LAZY,
    ),
    Patch(
        "xarray.core.missing:interp_na",
        "self dim use_coordinate method limit max_gap keep_attrs",
        "xarray.interpolation:fill_gaps",
        _HOLDS_LAZY,
    ),
)

_RIGHT_VALUES = (
    Patch("xarray.core.indexing:as_indexable", "array", "xarray.indexing:as_indexable", _any_lazy),
    # xarray would refuse two namespaces, ours and that of the package `sparse`.
    Patch("xarray.core.duck_array_ops:einsum", "args", "xarray.operations:einsum", _lazy_beside_sparse),
    Patch("xarray.core.duck_array_ops:isnull", "data", "xarray.operations:isnull", _any_lazy),
    Patch("xarray.core.accessor_dt:_get_date_field", "values name dtype", "xarray.operations:date_field", _any_lazy),
    Patch("xarray.core.accessor_dt:_strftime", "values date_format", "xarray.operations:format_dates", _any_lazy),
    *(
        Patch(
            f"xarray.core.accessor_str:StringAccessor.{name}",
            "self",
            f"xarray.text:{'extract' if name == 'extract' else 'lengthen'}",
            "xarray.text:is_lazy",
        )
        for name in (*_LENGTHENING.split(), "extract")
    ),
    *(
        Patch(f"xarray.coders:{coder}.encode", "self variable name", "xarray.operations:encode_times", _HOLDS_LAZY)
        for coder in ("CFDatetimeCoder", "CFTimedeltaCoder")
    ),
)

_SAFE_WRITES = (
    *(
        Patch(
            f"xarray:{kind}.to_zarr",
            "self store mode * group compute consolidated",
            "xarray.zarr_writes:to_zarr",
            _HOLDS_LAZY,
        )
        for kind in _LABELLED
    ),
    *(
        Patch(f"xarray:{kind}.to_netcdf", "self * mode", "xarray.netcdf_writes:to_netcdf", _HOLDS_LAZY)
        for kind in _LABELLED
    ),
    Patch("xarray:save_mfdataset", "datasets paths mode", "xarray.netcdf_writes:save_mfdataset", _HOLDS_LAZY),
    Patch(
        "xarray.backends:ZarrStore.set_variables",
        "self variables",
        "xarray.zarr_writes:set_variables",
        "xarray.zarr_writes:has_lazy_variable",
    ),
)

PATCHES = {
    "xarray": (*_ONE_KIND, *_SPEED, *_RIGHT_VALUES, *_SAFE_WRITES),
    "flox": (
        Patch(
            "flox.core:groupby_reduce", "array by func expected_groups", "xarray.flox_groups:groupby_reduce", _any_lazy
        ),
    ),
    # `sparse @ x` would load x, and never give `x.__rmatmul__` its turn.
    "scipy.sparse": (Patch("scipy.sparse:csr_array.__matmul__", "self other", _decline, _any_lazy),),
}
"""By the package whose import makes them due."""


@functools.cache
def resolved(function: Function) -> Callable[..., Any]:
    """Return one of a patch's own functions, importing its module if need be."""
    return pkgutil.resolve_name(f"lazyops.interop.{function}") if isinstance(function, str) else function


def _handle(patch: Patch, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if resolved(patch.applies)(*args, **kwargs):
        return resolved(patch.replacement)(original, *args, **kwargs)
    return original(*args, **kwargs)


def _has_parameters(function: Callable[..., Any], expected: str) -> bool:
    first, _, anywhere = (part.split() for part in expected.partition("*"))
    names = list(inspect.signature(function).parameters)
    return names[: len(first)] == first and set(anywhere) <= set(names)


def apply(patch: Patch) -> None:
    """Divert a function. If it has moved, or its signature has changed, leave it alone and warn."""
    try:
        function = pkgutil.resolve_name(patch.target)
    except (ImportError, AttributeError):
        function = None
    if inspect.isfunction(function) and _has_parameters(function, patch.parameters):
        divert(function, functools.partial(_handle, patch))
    else:
        message = (
            f"lazyops cannot adapt {patch.target} in the version that is installed, so on lazy arrays it may be slow, "
            "fail, or lack lazyops's checks. Upgrade lazyops, or use an older version of that package."
        )
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def _apply_all(patches: Sequence[Patch], package: ModuleType) -> None:
    for patch in patches:
        apply(patch)


def install() -> None:
    """Patch the packages that have been imported, and the others when they are."""
    when_imported({package: functools.partial(_apply_all, patches) for package, patches in PATCHES.items()})
    when_imported({**view_writers.HOOKS, **fitted_models.HOOKS})
