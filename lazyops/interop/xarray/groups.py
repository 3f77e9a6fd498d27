"""xarray's grouped reductions as calls of `reduce_by`. The results are those that xarray gives without flox."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from xarray.core import dtypes, duck_array_ops
from xarray.core.options import _get_keep_attrs

from lazyops import da
from lazyops.api.grouped.groups import TAKES, reduce_by
from lazyops.api.order_statistics.by_group import quantiles_by
from lazyops.array_object.array import Array
from lazyops.array_object.operands import node_of
from lazyops.interop.xarray import group_scans
from lazyops.interop.xarray.contents import node_in
from lazyops.ir.elementwise import Elementwise
from lazyops.ir.leaves import Source
from lazyops.ir.node import Node
from lazyops.ir.rewrite import replace

_NAMES = {
    **{getattr(duck_array_ops, name): name for name in TAKES if name not in ("any", "all", "argmin", "argmax")},
    duck_array_ops.median: "median",
    duck_array_ops.array_any: "any",
    duck_array_ops.array_all: "all",
}
_FLOX_STRATEGIES = ("method", "engine", "reindex")
"""Keywords that tell flox how to go about a reduction, and do not change its result."""
_OPTIONS = {
    **dict.fromkeys(["count", "any", "all"], ()),
    **dict.fromkeys(["min", "max", "first", "last", "median"], ("skipna",)),
    **dict.fromkeys(["sum", "prod"], ("skipna", "dtype", "min_count")),
    **dict.fromkeys(["var", "std"], ("skipna", "dtype", "ddof")),
    "mean": ("skipna", "dtype"),
}
_SHARED_OPTIONS = ("keep_attrs", "numeric_only", "shortcut", "fill_value")


def groups_lazily(groupby: Any, *_: Any, **__: Any) -> bool:
    """Return whether a GroupBy has a lazy variable, or lazy labels."""
    obj = groupby._original_obj
    variables = [obj.variable] if isinstance(obj, xr.DataArray) else list(obj.variables.values())
    return any(isinstance(each._data, Array) for each in (*variables, groupby.encoded.codes.variable))


def without_flox(original: Any, /, labelled: Any) -> bool:
    """Answer xarray's test of whether to hand a groupby to flox, so that it comes to `reduce`."""
    return False


def reduce(original: Any, /, groupby: Any, func: Callable[..., Any], dim: Any = None, **options: Any) -> Any:
    """Reduce each group. xarray goes through the groups one by one for whatever `reduce_by` does not do."""
    name = _NAMES.get(func)
    if name or func in (duck_array_ops.cumsum, duck_array_ops.cumprod):
        options = {key: value for key, value in options.items() if key not in _FLOX_STRATEGIES}
    if options.get("axis", 0) is None:
        del options["axis"]
    obj, reduced = groupby._original_obj, _reduced_dims(groupby, dim)
    if group_scans.takes(groupby, func, reduced, options):
        return group_scans.scan(groupby, func, _keeps_attrs(options), **_without(options, "shortcut", "keep_attrs"))
    if name and _leaves_lazy_groups_whole(groupby, dim):
        return obj.reduce(func, dim, **_without(options, "shortcut", "fill_value"))
    if name is None or reduced is None or not set(options) <= {*_OPTIONS[name], *_SHARED_OPTIONS}:
        return original(groupby, func, dim, **options)
    reduction = _Reduction(groupby, func, name, reduced, options)
    theirs = functools.partial(original, func=func, dim=dim, **_without(options, "fill_value"))
    if isinstance(obj, xr.Dataset):
        return reduction.of_dataset(obj, theirs)
    return reduction.of_array(obj) if reduction.takes(obj.variable) else theirs(groupby)


def quantile(original: Any, /, groupby: Any, q: Any, dim: Any = None, **options: Any) -> Any:
    """Return each group's quantiles. xarray goes through the groups one by one unless every variable is ours."""
    obj, reduced, q = groupby._original_obj, _reduced_dims(groupby, dim), np.asarray(q, np.float64)
    reduction = _Reduction(groupby, np.quantile, "quantile", reduced or (), {**options, "q": q})
    variables = [obj.variable] if isinstance(obj, xr.DataArray) else [each.variable for each in obj.data_vars.values()]
    is_plain = reduced and q.ndim <= 1 and set(options) <= {"method", "keep_attrs", "skipna"}
    if not (is_plain and all(map(reduction.takes, variables))):
        return original(groupby, q, dim, **options)
    result = reduction.of_array(obj) if isinstance(obj, xr.DataArray) else reduction.of_dataset(obj, original)
    # Unlike the other reductions, this one drops scalar coordinates too.
    gone = [name for name, each in obj.coords.items() if not each.dims or set(each.dims) & set(reduction.dims)]
    gone = [name for name in gone if name not in reduction.sizes]
    return result.drop_vars(gone, errors="ignore").assign_coords(quantile=q)


def _without(options: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in options.items() if key not in keys}


def _keeps_attrs(options: dict[str, Any]) -> bool:
    asked = options.get("keep_attrs")
    return bool(_get_keep_attrs(default=True) if asked is None else asked)


def _named_dims(dim: Any) -> list[Any]:
    return list(dim) if isinstance(dim, (list, tuple, set)) else [dim]


def _missing_value(dtype: np.dtype[Any]) -> Any:
    """Return NaN or NaT, in a dtype that also holds the values of this one."""
    promoted, missing = dtypes.maybe_promote(np.dtype(float) if dtype.kind == "b" else dtype)
    return np.array(missing, promoted)


def _plain_node(variable: xr.Variable) -> Node | None:
    """Return a lazy variable's node, if another node can take its place in a finished reduction.

    That holds for a source or an elementwise op. Builders merge with other nodes, such as views, or look inside them.
    """
    data = variable._data
    if not isinstance(data, da.Array) or data._kind is not None or data._held is not None:
        return None
    return data._node if type(data._node) in (Source, Elementwise) and not data._node.symbolic else None


def _leaves_lazy_groups_whole(groupby: Any, dim: Any) -> bool:
    """Return whether a call reduces only dimensions that its lazy labels lack, so that the groups do not matter."""
    codes, obj = groupby.encoded.codes.variable, groupby._original_obj
    return isinstance(codes._data, Array) and set(_named_dims(dim)) <= set(obj.dims) - set(codes.dims)


def _reduced_dims(groupby: Any, dim: Any) -> list[Hashable] | None:
    """Return the dimensions to reduce, or None if the groups stay whole or xarray has an error to raise."""
    own, present = groupby.encoded.codes.dims, groupby._original_obj.dims
    if dim is ...:
        asked = list(present)
    else:
        asked = [each for one in _named_dims(dim) for each in (own if one in (None, groupby._group_dim) else [one])]
    kept = set(present) - set(asked)
    is_reduction = set(asked) & set(own) and {*asked, *own} <= set(present)
    return asked if is_reduction and not any(grouper.name in kept for grouper in groupby.groupers) else None


class _Reduction(NamedTuple):
    """One call of a GroupBy's reduction."""

    groupby: Any
    func: Callable[..., Any]
    name: str
    dims: Sequence[Hashable]
    options: dict[str, Any]

    @property
    def codes(self) -> xr.Variable:
        """Each element's group, counted in C order through the groupers, or -1."""
        return self.groupby.encoded.codes.variable  # type: ignore[no-any-return]

    @property
    def sizes(self) -> dict[Hashable, int]:
        """The new dimensions. That of a resampling takes the name of the one that it replaces."""
        return {getattr(self.groupby, "_dim", None) or each.name: each.size for each in self.groupby.groupers}

    @property
    def keeps_attrs(self) -> bool:
        return _keeps_attrs(self.options)

    def takes(self, variable: xr.Variable) -> bool:
        """Return whether a variable is ours to reduce. With lazy labels, xarray has no way of its own."""
        has_lazy_labels = isinstance(self.codes._data, Array)
        if self.name in ("median", "quantile"):
            has_labels = set(self.codes.dims) <= set(self.dims) & set(variable.dims)
            is_lazy = has_lazy_labels or isinstance(variable._data, Array)
            return has_labels and is_lazy and variable.dtype.kind in ("biufmM" if has_lazy_labels else "iuf")
        if has_lazy_labels:
            return True
        kinds = TAKES[self.name].replace("O", "")  # xarray also counts None as missing.
        return isinstance(variable._data, Array) and variable.dtype.kind in kinds

    def of_array(self, array: xr.DataArray) -> xr.DataArray:
        variable = self._of_variable(array.variable)
        groupers = self.groupby.groupers
        if len(groupers) == 1 and self.codes.ndim == 1:  # The groups take the place of their dimension.
            order = [next(iter(self.sizes)) if dim in self.codes.dims else dim for dim in array.dims]
            variable = variable.transpose(*(dim for dim in order if dim in variable.dims), ...)
        # Grouping by a dimension in which each element is a group leaves the coordinates along it.
        gone = [
            dim for dim in self.dims if not any(dim == each.name and array.sizes[dim] == each.size for each in groupers)
        ]
        return xr.DataArray(variable, self._coordinates(array, gone), name=array.name)

    def of_dataset(self, dataset: xr.Dataset, theirs: Callable[[Any], xr.Dataset]) -> xr.Dataset:
        surviving = self._surviving(dataset)
        grouped = {name for name in surviving if set(dataset.variables[name].dims) & set(self.codes.dims)}
        left = [name for name in surviving if name in grouped and not self.takes(dataset.variables[name])]
        variables: dict[Hashable, xr.Variable] = {}
        if left:
            part = copy.copy(self.groupby)
            part._obj = part._obj.drop_vars([name for name in dataset.data_vars if name not in left])
            variables.update(theirs(part).variables)
        models: dict[Hashable, tuple[Node, xr.Variable]] = {}
        for name in surviving:
            if name in left:
                continue
            variable = dataset.variables[name]
            node = _plain_node(variable) if name in grouped else None
            kind = node and (variable.dims, node.dtype, node.grid, node.device)
            if node and kind in models:
                variables[name] = self._as_for(*models[kind], node, variable)
                continue
            found = (self._of_variable if name in grouped else self._repeated)(variable)
            variables[name] = found.transpose(*self.sizes, ...) if len(self.sizes) == 1 else found
            if node and not isinstance(self.codes._data, Array):
                models[kind] = node, variables[name]
        attrs = dataset.attrs if self.keeps_attrs else None
        return xr.Dataset({name: variables[name] for name in surviving}, self._coordinates(dataset, self.dims), attrs)

    def _as_for(self, model: Node, result: xr.Variable, node: Node, variable: xr.Variable) -> xr.Variable:
        """Return a variable's reduction, given the result for another of its kind. That is quicker than building it."""
        (reduced,) = replace([node_in(result)], {model: node})
        return result._replace(data=da.Array(Array(reduced)), attrs=variable.attrs.copy() if self.keeps_attrs else {})

    def _surviving(self, dataset: xr.Dataset) -> list[Hashable]:
        """Return the data variables that the result has: xarray drops some, by their dtype."""

        def stand_in(data: Any, axis: Any = None) -> Any:
            gone = range(data.ndim) if axis is None else np.atleast_1d(axis)
            return np.broadcast_to(False, [length for at, length in enumerate(data.shape) if at not in gone])

        example = dataset.reduce(stand_in, self.dims, numeric_only=self.options.get("numeric_only", False))
        return [name for name in example.data_vars if name not in self.sizes]

    def _coordinates(self, obj: xr.DataArray | xr.Dataset, gone: Sequence[Hashable]) -> xr.Coordinates:
        kept = obj.coords.to_dataset().drop_dims(gone, errors="ignore").drop_vars(list(self.sizes), errors="ignore")
        for name, grouper in zip(self.sizes, self.groupby.groupers, strict=True):
            if isinstance(index := grouper.full_index, pd.MultiIndex):
                kept = kept.assign_coords(xr.Coordinates.from_pandas_multiindex(index, name))
            elif isinstance(labels := grouper.unique_coord, xr.Variable):  # A dimension with no coordinate gets none.
                values = labels._data if labels.size == len(index) else index
                kept = kept.assign_coords({name: xr.Variable([name], values, labels.attrs)})
        return kept.coords

    def _repeated(self, variable: xr.Variable) -> xr.Variable:
        """Return the result for a variable without the labels' dimensions, which is the same for every group."""
        if self.name not in ("first", "last"):
            dims = [dim for dim in variable.dims if dim in self.dims] if variable.ndim else None
            options = _without(self.options, *_SHARED_OPTIONS)
            variable = variable.reduce(self.func, dims, keep_attrs=self.keeps_attrs, **options)
        variable = variable.set_dims({**variable.sizes, **self.sizes})
        if isinstance(self.codes._data, Array) or (occurs := self._occurring()).all():
            return variable.copy()
        has_elements = xr.Variable(list(self.sizes), occurs.reshape(list(self.sizes.values())))
        return variable.where(has_elements)  # type: ignore[no-any-return]

    def _occurring(self) -> Any:
        """Return which groups have an element, given labels in memory."""
        codes = self.codes.values
        return np.bincount(codes[codes >= 0], minlength=len(self.groupby)) > 0

    def _of_variable(self, variable: xr.Variable) -> xr.Variable:
        """Return a variable's reduction, with the new dimensions last."""
        codes, options, name = self.codes, self.options, self.name
        attrs = variable.attrs if self.keeps_attrs else None
        if name in ("median", "quantile"):
            return self._order_statistic(variable, attrs)
        if lacking := {dim: length for dim, length in codes.sizes.items() if dim not in variable.dims}:
            variable = variable.set_dims({**variable.sizes, **lacking})
        if name in ("first", "last") and codes.ndim > 1:  # The labels' order of dimensions says what comes first.
            variable = variable.transpose(..., *codes.dims)
        x, skipna = Array(node_of(name, variable.data)), options.get("skipna")
        if skipna is None:
            skipna = x.dtype.kind in "fcO" or name in ("mean", "first", "last")
        keywords: dict[str, Any] = {key: options[key] for key in ("dtype", "ddof") if key in options}
        if skipna and options.get("min_count"):
            keywords["min_count"] = options["min_count"]
        reduction = functools.partial(
            reduce_by,
            x,
            codes.set_dims(variable.dims).data,
            func=f"nan{name}" if skipna and "skipna" in _OPTIONS[name] else name,
            size=len(self.groupby),
            axis=tuple(at for at, dim in enumerate(variable.dims) if dim in self.dims),
            **keywords,
        )
        result = self._filled(reduction)
        kept = [dim for dim in variable.dims if dim not in self.dims]
        return xr.Variable([*kept, *self.sizes], result.reshape(*result.shape[:-1], *self.sizes.values()), attrs)

    def _order_statistic(self, variable: xr.Variable, attrs: Any) -> xr.Variable:
        """Return each group's median or quantiles. Lazy labels are computed here, since they decide the graph."""
        codes, options, q = self.codes, self.options, self.options.get("q", 0.5)
        op = self.name if options.get("skipna") is False else f"nan{self.name}"
        reduced = [*codes.dims, *(dim for dim in variable.dims if dim in self.dims and dim not in codes.dims)]
        axes, fill_value = variable.get_axis_num(reduced), options.get("fill_value")
        missing = _missing_value(variable.dtype) if fill_value is None else fill_value
        method = options.get("method", "linear")
        result = quantiles_by(op, variable.data, codes.values, len(self.groupby), axes, q, method, missing)
        result = result.reshape(*result.shape[:-2], *self.sizes.values(), *np.shape(q))
        kept, own = [dim for dim in variable.dims if dim not in self.dims], ["quantile"] * np.ndim(q)
        found = xr.Variable([*kept, *self.sizes, *own], result, attrs)
        if isinstance(self.groupby._original_obj, xr.Dataset):
            return found.transpose(*own, ...)
        return found.transpose(..., *self.sizes) if len(self.sizes) > 1 else found

    def _filled(self, reduction: Callable[..., Array]) -> Array:
        """Return a reduction in which groups with no elements are missing values, if there can be such groups."""
        result, fill_value = reduction(), self.options.get("fill_value")
        is_known = not isinstance(self.codes._data, Array) and set(self.codes.dims) <= set(self.dims)
        if is_known and self._occurring().all():
            return result
        return reduction(fill_value=_missing_value(result.dtype) if fill_value is None else fill_value)
