"""What a kind of array provides, and the calls that its rules are given."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

from lazyops.array_object.array import Array
from lazyops.ir.errors import DTypeError
from lazyops.ir.node import Node
from lazyops_scheduler.program import Block


class NoRule(DTypeError):
    """A kind's refusal of a call, which may then be left to dask.array."""


class Kind(ABC):
    """An array of some kind. It never changes: a rule returns a new one."""

    name: ClassVar[str]
    """What errors call such arrays, such as "masked"."""
    namespace: ClassVar[str | None] = None
    """The module of `lazyops.da` whose functions take such arrays as they are, and so need no rules."""

    @staticmethod
    @abstractmethod
    def has_chunks_of(chunk_type: type) -> bool:
        """Return whether values of a type are chunks of this kind."""

    @property
    @abstractmethod
    def outline(self) -> Array:
        """A plain array with the same shape, dtype and chunks. It is only looked at."""

    @property
    @abstractmethod
    def meta(self) -> Any:
        """An empty chunk."""

    @property
    @abstractmethod
    def parts(self) -> Sequence[Node]:
        """What a run computes or persists."""

    @abstractmethod
    def with_parts(self, parts: Sequence[Node]) -> Self:
        """Return this array over other nodes with the same values."""

    @abstractmethod
    def from_computed(self, parts: Sequence[Block]) -> Any:
        """Return the value of this array, given those of its parts."""

    @property
    @abstractmethod
    def packed(self) -> Node:
        """All of it as one node, in as many chunks, for whatever takes only one."""

    @abstractmethod
    def with_packed(self, packed: Node) -> Self:
        """Return this array over another packed node with the same values."""

    @property
    @abstractmethod
    def unpack(self) -> Callable[[Block], Any]:
        """A function from any chunks of `packed` to this kind's value. It is pickled, so it holds no node."""

    @abstractmethod
    def plain(self) -> Node:
        """Return the array for a function that knows no kinds. This or the run raises if anything would be lost."""


@dataclass(frozen=True)
class Call:
    """A call whose lazy arguments are `Kind`s and plain arrays."""

    name: str
    """The function's or method's, such as "sum", "__add__" or "ma.filled". It is the same in every namespace."""
    plain: Callable[..., Any]
    """What does the call for plain arrays."""
    args: Sequence[Any]
    kwargs: Mapping[str, Any]

    def on(self, first: Any) -> Any:
        """Return the plain result, with another first argument."""
        return self.plain(first, *self.args[1:], **self.kwargs)

    def named(self) -> dict[str, Any]:
        """Return the arguments that were given, by name, in the order of the parameters."""
        bound = inspect.signature(self.plain).bind(*self.args, **self.kwargs)
        named: dict[str, Any] = {}
        for name, value in bound.arguments.items():
            is_keywords = bound.signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
            named |= value if is_keywords else {name: value}
        return named

    def first_and_others(self) -> tuple[Any, dict[str, Any]]:
        """Return the first argument, and the others by name."""
        (_, first), *others = self.named().items()
        return first, dict(others)


class Assigned(NamedTuple):
    """The result of a rule that changes its first argument."""

    array: Kind | Array


Rule = Callable[[Call], Any]
"""Returns the call's result, in which `Kind`s stand for lazy arrays, or raises `NoRule`."""
