"""The immutable, hash-consed node from which every primitive derives."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self
from weakref import ref

from dask.base import get_annotations

from lazyops.ir import dims
from lazyops.ir.dims import Atom, Dim, Expr, Shape
from lazyops.ir.errors import ShapeError
from lazyops_scheduler.geometry.grids import Extents, Hints
from lazyops_scheduler.program import DType

MAX_RANK = 32
CPU = "cpu"
AxisMap = tuple[int | None, ...]

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
# Not a WeakValueDictionary, whose Python-level bookkeeping would take as long as the rest of making a node.
_INTERNED: dict[tuple[Any, ...], ref[Any]] = {}


class Facts(NamedTuple):
    """What is known of an array before it is computed."""

    shape: Shape
    dtype: DType
    grid: Hints
    device: str


class Node:
    """One operation on other nodes. Equal operations on the same nodes are the same object.

    Constructors trust their arguments; the functions of `lazyops.ir.build` check them.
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


class Handle:
    """A changeable reference to a node."""

    __slots__ = ("__weakref__", "_node")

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


def calling_line() -> str | None:
    """Return the innermost line on the stack that is outside lazyops."""
    frame = sys._getframe()
    while frame.f_code.co_filename.startswith(_PACKAGE):
        if frame.f_back is None:
            return None
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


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
