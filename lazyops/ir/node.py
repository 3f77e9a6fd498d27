"""The immutable, hash-consed node from which every primitive derives."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, Self, TypeAlias
from weakref import ref

from dask.base import get_annotations

from lazyops.ir import dims
from lazyops.ir.dims import Atom, Dim, Expr, Shape
from lazyops.ir.errors import ShapeError
from lazyops_scheduler.geometry.grids import Extents, Grid, Hints, Region
from lazyops_scheduler.operators.base import Operator
from lazyops_scheduler.program import Block, DType, Engine

MAX_RANK = 32
CPU = "cpu"
GRADIENT_OP = "gradient"
"""What errors call the operations that differentiation builds."""
AxisMap = tuple[int | None, ...]
Cotangents: TypeAlias = "Sequence[Node | Literal[0] | None] | None"
"""For each input its cotangent, or 0 if the result does not move with it, or None if there is no gradient."""

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
# Not a WeakValueDictionary, whose Python-level bookkeeping would take as long as the rest of making a node.
_INTERNED: dict[tuple[Any, ...], ref[Any]] = {}


class Facts(NamedTuple):
    """What is known of an array before it is computed."""

    shape: Shape
    dtype: DType
    grid: Hints
    device: str


class Narrowing(NamedTuple):
    """How to compute a part of a node: by the same operation, with `params`, on `regions` of its inputs."""

    cover: Region
    """The part that this gives. It holds the wanted one, and only that has to come out right."""
    regions: Sequence[Region | None]
    """None leaves an input out."""
    params: Any
    adapt: Callable[[Sequence[Node]], tuple[Node, ...]] = tuple
    """Makes the inputs from those parts."""


class Node:
    """One operation on other nodes. Equal operations on the same nodes are the same object.

    A primitive is a subclass. It has to define `infer` and `lower`; the other rules have safe defaults.
    Constructors trust their arguments, and the functions of `lazyops.primitives.build` check them.
    """

    __slots__ = (
        "__weakref__",
        "annotations",
        "device",
        "dtype",
        "grid",
        "inputs",
        "needs",
        "origin",
        "params",
        "shape",
        "symbolic",
    )

    inputs: tuple[Node, ...]
    params: Any
    shape: Shape
    dtype: DType
    grid: Hints
    device: str
    needs: tuple[Node, ...]
    """The inputs, and the nodes whose data decide a length in the parameters."""
    symbolic: bool
    """Whether anything here or upstream waits for a symbol, a placeholder or a count."""
    origin: str | None
    """The line of the user's code that made the operation, kept if it can fail while running."""
    annotations: dict[str, Any] | None
    """What `dask.annotate` had in force when the operation was made."""

    holds_dims: ClassVar[bool] = False
    fallible: ClassVar[bool] = False
    costly: ClassVar[bool] = False
    """Whether it is never computed twice: that is slow, and rounding or a user's function could give two answers."""
    is_fold: ClassVar[bool] = False
    """Whether it is lowered to an operator with a fold, which a sweep of its input can feed block by block."""
    runs_unplanned: ClassVar[bool] = False
    """Whether, if it is tiny, it can be evaluated with no plan: its lowering then stores nothing."""
    plan_is_reusable: ClassVar[bool] = False
    """Whether its plan gains nothing from the values of arrays, other than the indices of a gather."""

    @classmethod
    def intern(cls, inputs: tuple[Node, ...], params: Any) -> Self:
        """Return the one node of this class with these inputs and parameters, and the annotations now in force."""
        # The node holds its annotations, so their identity stands for one `dask.annotate` block as long as it lives.
        annotations = get_annotations() or None
        key = (cls, inputs, params, id(annotations))
        known = _INTERNED.get(key)
        node: Self | None = None if known is None else known()
        if node is not None:
            return node
        node = cls()
        node.inputs = node.needs = inputs
        node.params = params
        node.shape, node.dtype, node.grid, node.device = node.infer()
        if len(node.shape) > MAX_RANK:
            raise ShapeError(f"an array may have at most {MAX_RANK} axes, and this one would have {len(node.shape)}.")
        node.origin = calling_line() if cls.fallible else None
        node.annotations = annotations
        node.symbolic = node.pending()
        for operand in inputs:
            node.symbolic = node.symbolic or operand.symbolic
        if cls.holds_dims and (unknowns := list(atoms_in(params))):
            node.symbolic = True
            node.needs += tuple(dict.fromkeys(atom.counts for atom in unknowns if isinstance(atom, Length)))
        _INTERNED[key] = ref(node, partial(_INTERNED.pop, key))
        return node

    @classmethod
    def make(cls, inputs: tuple[Node, ...], params: Any) -> Node:
        """Return the canonical node for this operation, which may be of another class."""
        return cls.intern(inputs, params)

    def infer(self) -> Facts:
        """Work out the facts from the inputs and the parameters."""
        raise NotImplementedError

    def pending(self) -> bool:
        """Return whether this node itself stands for something that is not known yet."""
        return False

    def axis_map(self, position: int) -> AxisMap:
        """For each axis of an input, the output axis that runs along it, or None if all of it may be needed."""
        return (None,) * self.inputs[position].ndim

    def axis_maps(self) -> list[AxisMap]:
        return [self.axis_map(position) for position in range(len(self.inputs))]

    def narrow(self, wanted: Region) -> Narrowing:
        """Return how to compute no more than it takes to give a region. Here, that follows from the axis maps."""
        maps = self.axis_maps()
        followed = set().union(*maps)
        cover = tuple(span if axis in followed else range(self.extents[axis]) for axis, span in enumerate(wanted))
        regions = [
            tuple(range(length) if axis is None else cover[axis] for axis, length in zip(axes, x.extents, strict=True))
            for axes, x in zip(maps, self.inputs, strict=True)
        ]
        return Narrowing(cover, regions, self.params)

    def of_nothing(self) -> Block | None:
        """Return the value that a fold has everywhere, if it is over no elements."""
        return None

    def gradient(self, g: Node) -> Cotangents:
        """Return the cotangents of the inputs, given this node's."""
        return None

    def is_repeatable(self) -> bool:
        """Return whether the value follows from the inputs alone, as that of a user's function need not."""
        return not holds_opaque(self.params)

    def depends_on_rounding(self) -> bool:
        """Return whether another plan could give other last bits from the same inputs."""
        return self.costly and self.dtype.kind in "fc"

    def reason_to_store(self) -> str | None:
        """Return why the value has to be stored, if that is so whatever uses it."""
        return None

    def lower(self, inputs: Sequence[Operator], planner: Planner) -> Operator:
        """Return the operator that computes this node from those of its `operands`."""
        raise NotImplementedError(f"{type(self).__name__} has no lowering.")

    @property
    def operands(self) -> tuple[Node, ...]:
        """The arrays that the node's operator pulls from."""
        return self.inputs

    @property
    def label(self) -> str:
        """What errors call the operation."""
        return type(self).__name__.lower()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return dims.product(self.shape)

    @property
    def extents(self) -> Extents:
        """The shape of a node that is known not to be symbolic."""
        return self.shape  # type: ignore[return-value]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.dtype}{self.shape}>"

    def __reduce__(self) -> tuple[Any, ...]:
        from lazyops.ir.table import from_table, to_table

        return from_table, (to_table(self),)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


class Planner(Protocol):
    """What a lowering may ask of the planner. The answers depend on the budget."""

    def piece_elements(self, operator: Operator) -> int:
        """Return the elements of a piece whose size is fixed before its stage's blocks are, such as a sorted run."""

    def pieces_of(self, operator: Operator) -> Grid:
        """Return cells in which an operator can be pulled one at a time, leaving room for whatever pulls them."""

    def folded(self, partial: Operator) -> Operator:
        """Return the operator that completes a partial reduction within a task."""

    def stored(self, operator: Operator, reason: str) -> Operator:
        """Give an operator a job of its own, and return the operator that loads what that stores."""

    def for_lookups(self, operator: Operator, lookups: int) -> Operator:
        """Return the operator from which to take so many scattered elements: itself, or a load if that is quicker."""

    def lookup_cells(self, operator: Operator) -> Grid:
        """Return the cells in which to pull scattered elements from an operator."""

    def engine_for(self, operand: Operator) -> Engine:
        """Return the engine of a primitive that has machine code of its own, and otherwise runs as array operations."""


class Handle:
    """A changeable reference to a node. It has no slots, so that a subclass can also be one of dask.array's."""

    def __init__(self, node: Node) -> None:
        self._node = node


@dataclass(frozen=True)
class Length(Atom):
    """The sum of a vector of counts: how many elements a mask selects, or `repeat` makes."""

    counts: Node

    def __str__(self) -> str:
        return f"count_{id(self.counts) // 16 % 0x10000:04x}"


class Opaque:
    """A parameter that is told apart by identity, such as a user's function, and pickles even if it is a lambda."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Opaque) and self.value is other.value

    def __hash__(self) -> int:
        return id(self.value)

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        return _load_opaque, (cloudpickle.dumps(self.value),)


def _load_opaque(payload: bytes) -> Opaque:
    import cloudpickle

    return Opaque(cloudpickle.loads(payload))


def calling_line(*folders: str) -> str | None:
    """Return the innermost line on the stack that is outside lazyops, and outside some folders."""
    passed = (_PACKAGE, "<lazyops>", *folders)
    frame = sys._getframe()
    while frame.f_code.co_filename.startswith(passed):
        if frame.f_back is None:
            return None
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def without_axes(rank: int, axes: Sequence[int]) -> AxisMap:
    """Return the axis map of an input that loses some axes, and whose others come first in the result."""
    kept = iter(range(rank))
    return tuple(None if axis in axes else next(kept) for axis in range(rank))


def holds_opaque(params: Any) -> bool:
    """Return whether nested tuples hold a parameter that is told apart by identity."""
    return isinstance(params, Opaque) or (isinstance(params, tuple) and any(map(holds_opaque, params)))


def atoms_in(params: Any) -> Iterator[Atom]:
    """Yield the atoms of every dimension in nested tuples."""
    for item in params:
        if type(item) is Expr:
            yield from dims.atoms(item)
        elif isinstance(item, tuple):
            yield from atoms_in(item)


def map_dims(params: Any, change: Callable[[Expr], Dim]) -> Any:
    """Return nested tuples, named ones too, with every unknown dimension changed."""
    if isinstance(params, Expr):
        return change(params)
    if not isinstance(params, tuple):
        return params
    return tuple.__new__(type(params), [map_dims(item, change) for item in params])
