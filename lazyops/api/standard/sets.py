"""The standard's set functions. Few distinct values are counted in one sweep, and many are found by a sort."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from lazyops.api.standard.sorting import orderable, ordered
from lazyops.array_object.arranging import flatten
from lazyops.array_object.array import Array
from lazyops.array_object.comparable import promoted, search_values
from lazyops.array_object.operands import node_of
from lazyops.ir import dims
from lazyops.ir.dims import Dim
from lazyops.ir.leaves import INDEX, Const
from lazyops.ir.marks import DeferredParams
from lazyops.ir.node import CPU, Length, Node, Opaque
from lazyops.ops.promotion import BOOL, SCALAR_TYPES
from lazyops.ops.terms import Term, call
from lazyops.primitives import build
from lazyops.primitives.apply import pure
from lazyops.primitives.contract import Contract, ContractParams
from lazyops.primitives.distinct import Distinct, Fallback
from lazyops.primitives.group_reduce import GroupParams, GroupReduce
from lazyops.primitives.scan import Scan, ScanParams
from lazyops_scheduler.kernels.words import from_words
from lazyops_scheduler.program import Block, DType

_LEAST_COUNTED = 2**17
"""Fewer elements are sorted in less time than it takes to plan a count."""
_MOST_COMPARED = 8
"""Comparing with so few members fuses, and is quicker than a search."""


class UniqueAllResult(NamedTuple):
    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCountsResult(NamedTuple):
    values: Array
    counts: Array


class UniqueInverseResult(NamedTuple):
    values: Array
    inverse_indices: Array


class _Runs:
    """The runs of equal values in a sorted vector. Unless `equal_nan`, each NaN is a run of its own."""

    def __init__(self, op: str, flat: Node, equal_nan: bool) -> None:
        self.op, self.flat = op, flat
        self.sorted = ordered(op, flat)
        self.positions = build.iota(flat.size, flat.device)
        earlier = build.concat(op, [build.slice_axis(self.sorted, 0, stop=stop) for stop in (1, -1)], 0)
        earlier = build.conform(earlier, flat.shape, op + ": a shifted vector changed its length.")
        differs = build.elementwise("not_equal", (self.sorted, earlier), BOOL)
        if equal_nan and flat.dtype.kind in "fcmM":  # NaN sorts last.
            differs = build.elementwise(
                "logical_and", (differs, build.elementwise("equal", (earlier,) * 2, BOOL)), BOOL
            )
        leads = build.elementwise("equal", (self.positions, build.constant(0, INDEX, flat.device)), BOOL)
        self.begins = build.elementwise("logical_or", (differs, leads), BOOL)

    def _firsts(self, vector: Node) -> Node:
        return build.repeat(self.op, vector, self.begins, 0)

    def values(self) -> Node:
        return self._firsts(self.sorted)

    def indices(self) -> Node:
        # The sort is stable, so a run begins with the first occurrence.
        return self._firsts(ordered(self.op, self.flat, positions=True))

    def counts(self) -> Node:
        starts = self._firsts(self.positions)
        end = build.expand(build.dim_value(self.flat.size, self.flat.device), (0,))
        stops = build.slice_axis(build.concat(self.op, (starts, end), 0), 0, start=1)
        return build.elementwise("subtract", (stops, starts), INDEX)

    def inverse(self) -> Node:
        begun = Scan.intern((build.cast(self.begins, INDEX),), ScanParams("sum", 0))
        run = build.elementwise("subtract", (begun, build.constant(1, INDEX, begun.device)), INDEX)
        blank = build.full(self.op, run.shape, 0, INDEX, run.device)
        return build.scatter(self.op, blank, [ordered(self.op, self.flat, positions=True)], run, 0)


def _searched(x: Node, values: Node) -> Node:
    return Contract.intern((x, values), ContractParams("searchsorted_left"))


class _Narrow:
    """The values of up to 16 bits that occur, from a count of each possible one."""

    def __init__(self, op: str, x: Node) -> None:
        self.op, self.x = op, x
        self.least = 0 if x.dtype == BOOL else np.iinfo(x.dtype).min
        self.size: int = 2 if x.dtype == BOOL else 256**x.dtype.itemsize
        self.labels = x if x.dtype.kind == "u" else (Term(build.cast(x, np.dtype(np.int32))) - self.least).node
        self.all_counts = self._by_value("size")
        self.occurs = (Term(self.all_counts) > 0).node

    def _by_value(self, kind: str, *values: Node) -> Node:
        params = GroupParams(kind, False, tuple(range(self.x.ndim)), self.size, INDEX)
        return GroupReduce.intern((self.labels, *values), params)

    def values(self) -> Node:
        possible = (Term(build.iota(self.size, self.x.device)) + self.least).node
        return build.cast(build.repeat(self.op, possible, self.occurs, 0), self.x.dtype)

    def indices(self) -> Node:
        return build.repeat(self.op, self._by_value("argmin", self.labels), self.occurs, 0)

    def counts(self) -> Node:
        return build.repeat(self.op, self.all_counts, self.occurs, 0)

    def inverse(self) -> Node:
        return _searched(self.x, self.values())


class _Counted:
    """The values that a fold has counted. If it finds too many it keeps none, and the array is sorted after all."""

    def __init__(self, op: str, x: Node, equal_nan: bool) -> None:
        self.op, self.x = op, x
        self.table = Distinct.of(build.cast(x, np.dtype(np.float32)) if x.dtype == np.float16 else x, equal_nan)
        counts = Term(build.index(self.table, (-1,)))
        self.found = dims.from_atom(Length((counts > 0).node))
        self.arguments = op, equal_nan, dims.from_atom(Length(build.span((counts < 1).node, 0, 0, 1)))
        self.runs = dims.from_atom(Length(self._by_sorting("begins", self.arguments[-1] * x.size, BOOL)))

    def _by_sorting(self, part: str, length: Dim, dtype: DType) -> Node:
        """Return a vector that `_Runs` makes. It is empty unless the fold has failed."""
        params = DeferredParams(Opaque(_part_of_runs), (*self.arguments, part, dtype), (length,), dtype)
        return Fallback.make((self.x,), params)

    def _row(self, row: int) -> Node:
        return build.span(build.index(self.table, (row,)), 0, 0, self.found)

    def _values(self) -> Node:
        words = build.permute(build.span(build.slice_axis(self.table, 0, stop=-2), 1, 0, self.found), (1, 0))
        dtype = self.table.inputs[0].dtype
        return build.cast(build.apply(self.op, _reader_of(dtype), [words], [1], [((), dtype)])[0], self.x.dtype)

    def values(self) -> Node:
        return build.concat(self.op, [self._values(), self._by_sorting("values", self.runs, self.x.dtype)], 0)

    def indices(self) -> Node:
        return build.concat(self.op, [self._row(-2), self._by_sorting("indices", self.runs, INDEX)], 0)

    def counts(self) -> Node:
        return build.concat(self.op, [self._row(-1), self._by_sorting("counts", self.runs, INDEX)], 0)

    def inverse(self) -> Node:
        operands = [self.x, self._values(), self._by_sorting("inverse", self.arguments[-1] * self.x.size, INDEX)]
        return build.deferred(_either_inverse, operands, (self.op,), self.x.shape, INDEX)


@functools.cache
def _reader_of(dtype: DType) -> Callable[[Block], Block]:
    """Return the function from words to values. It is the same for each call, so that a plan can be used again."""
    return pure(lambda words: from_words(words, dtype))


def _part_of_runs(x: Node, op: str, equal_nan: bool, is_wanted: int, part: str, dtype: DType) -> Node:
    if not is_wanted:
        return build.broadcast_to(op, Const.of(np.zeros((), dtype), x.device), (0,))
    runs = _Runs(op, flatten(op, x), equal_nan)
    return runs.begins if part == "begins" else getattr(runs, part)()


def _either_inverse(x: Node, counted: Node, by_sorting: Node, op: str) -> Node:
    return build.reshape(op, by_sorting, x.shape) if by_sorting.size == x.size else _searched(x, counted)


def _unique(op: str, x: Node, equal_nan: bool = False) -> _Runs | _Narrow | _Counted:
    """Return the way to find an array's distinct values."""
    if x.device == CPU and x.dtype.isnative and not (isinstance(x.size, int) and x.size < _LEAST_COUNTED):
        if x.dtype.kind in "biu" and x.dtype.itemsize <= 2:
            return _Narrow(op, x)
        if (x.dtype.kind in "iufmM" and x.dtype.itemsize <= 8) or (x.dtype.kind in "SU" and x.dtype.itemsize):
            return _Counted(op, x, equal_nan)
    return _Runs(op, flatten(op, x), equal_nan)


def unique_parts(op: str, x: Array, parts: Sequence[str], equal_nan: bool = False) -> list[Array]:
    """Return some of "values", "indices", "inverse" and "counts". With `equal_nan`, every NaN or NaT is one value."""
    found = _unique(op, node := node_of(op, x), equal_nan)
    made = (
        build.reshape(op, found.inverse(), node.shape) if part == "inverse" else getattr(found, part)()
        for part in parts
    )
    return list(map(Array, made))


def unique_all(x: Array, /) -> UniqueAllResult:
    """Return the distinct values in ascending order, with their positions and counts. See `unique_values`.

    Only the fields that you compute cost anything.

    Returns
    -------
    values : Array
        The distinct values.
    indices : Array
        Where each first occurs in the flattened x.
    inverse_indices : Array
        For each element of x, and in x's shape, its place in `values`.
    counts : Array
        How often each value occurs.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.unique_all.html

    Examples
    --------
    >>> xp.compute(*xp.unique_all(xp.asarray([30, 10, 30])))
    (array([10, 30]), array([1, 0]), array([1, 0, 1]), array([1, 2]))
    """
    return UniqueAllResult(*unique_parts("unique_all", x, ("values", "indices", "inverse", "counts")))


def unique_counts(x: Array, /) -> UniqueCountsResult:
    """Return the distinct values in ascending order, and how often each occurs. See `unique_values`.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.unique_counts.html

    Examples
    --------
    >>> found = xp.unique_counts(xp.asarray([30, 10, 30]))
    >>> xp.compute(found.values, found.counts)
    (array([10, 30]), array([1, 2]))
    """
    return UniqueCountsResult(*unique_parts("unique_counts", x, ("values", "counts")))


def unique_inverse(x: Array, /) -> UniqueInverseResult:
    """Return the distinct values in ascending order, and which of them each element of x is. See `unique_values`.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.unique_inverse.html

    Examples
    --------
    >>> found = xp.unique_inverse(xp.asarray([30, 10, 30]))
    >>> xp.compute(found.values, found.inverse_indices)
    (array([10, 30]), array([1, 0, 1]))
    """
    return UniqueInverseResult(*unique_parts("unique_inverse", x, ("values", "inverse")))


def unique_values(x: Array, /) -> Array:
    """Return the distinct values in ascending order. Every NaN is distinct, and 0.0 and -0.0 are one value.

    The result need not fit in memory. Its length depends on data, so asking for its `shape` computes.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.unique_values.html

    Examples
    --------
    >>> xp.unique_values(xp.asarray([[3, 1], [3, 2]])).compute()
    array([1, 2, 3])
    """
    return Array(_unique("unique_values", node_of("unique_values", x)).values())


def _contained(values: Node, members: Node) -> Node:
    flat = flatten("isin", orderable("isin", members))
    if isinstance(flat.size, int) and 0 < flat.size <= _MOST_COMPARED and flat.dtype.kind != "O":
        hits = (call("equal", Term(values), Term(build.index(flat, (at,)))) for at in range(flat.size))
        return functools.reduce(functools.partial(call, "logical_or"), hits).node
    return Contract.intern((values, ordered("isin", flat)), ContractParams("isin"))


def isin(x1: Array | int, x2: Array | int, /, *, invert: bool = False) -> Array:
    """Return whether each element of x1 equals any element of x2.

    Parameters
    ----------
    x1 : Array or scalar
        The values to look for.
    x2 : Array or scalar
        The values to look among, in any shape. They are sorted first, and need not fit in memory.
    invert : bool, optional
        Whether to return the opposite.

    Returns
    -------
    Array
        Booleans in the shape of x1. NaN equals nothing, so it is never found.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.isin.html

    Examples
    --------
    >>> xp.isin(xp.arange(4), xp.asarray([3, 1])).compute()
    array([False,  True, False,  True])
    """
    if type(x2) in SCALAR_TYPES:
        values = node_of("isin", x1)
        members = search_values("isin", x2, values)
    else:
        members = node_of("isin", x2)
        values = search_values("isin", x1, members)
    common = promoted("isin", values, members)
    if values.dtype.kind in "iu" and members.dtype.kind in "iu" and common[0].dtype.kind == "f":
        # Signed with uint64 would promote to float64, which rounds. They agree where the bits do and the top one is 0.
        values, members = build.cast(values, INDEX), build.cast(members, INDEX)
        shared = build.elementwise("greater_equal", (values, build.constant(0, INDEX, values.device)), BOOL)
        found = build.elementwise("logical_and", (_contained(values, members), shared), BOOL)
    else:
        found = _contained(*common)
    return Array(build.elementwise("logical_not", (found,), BOOL) if invert else found)
