"""`einsum`: NumPy chooses the order of the contractions, and each is a matrix product or a fused sum."""

from __future__ import annotations

import re
import string
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from lazyops.api.standard.data_types import normalize_dtype
from lazyops.api.standard.linear_algebra import multiplied
from lazyops.array_object.array import Array
from lazyops.array_object.operands import node_of
from lazyops.array_object.sparse import contracted, is_sparse
from lazyops.ir import dims
from lazyops.ir.dims import Dim
from lazyops.ir.errors import DTypeError, ShapeError
from lazyops.ir.node import Node
from lazyops.ops.promotion import promote
from lazyops.primitives import build

_OP = "einsum"
_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")
_SUPPOSED_LENGTH = 1000
"""Stands for a length that is not known yet, when the order is chosen."""


class _Term(NamedTuple):
    node: Node
    labels: str

    def arranged(self, labels: Iterable[str]) -> Node:
        """Return the array with these axes, of length one where it lacks them."""
        order = list(labels)
        present = build.permute(self.node, [self.labels.index(label) for label in order if label in self.labels])
        return build.expand(present, [axis for axis, label in enumerate(order) if label not in self.labels])


def _from_sublists(arguments: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    def text(sublist: Any) -> str:
        if not isinstance(sublist, (list, tuple)) or any(n is not ... and n not in range(52) for n in sublist):
            raise ValueError(f"{_OP}: subscripts must be text, or lists of integers from 0 to 51, not {sublist!r}.")
        return "".join("..." if number is ... else _LETTERS[number] for number in sublist)

    paired = len(arguments) // 2 * 2
    output = "".join(f"->{text(sublist)}" for sublist in arguments[paired:])
    return ",".join(map(text, arguments[1:paired:2])) + output, arguments[:paired:2]


def _parse(subscripts: str, nodes: Sequence[Node]) -> tuple[list[_Term], str]:
    """Return the operands with a letter for each axis, and the letters of the result."""
    left, arrow, output = subscripts.replace(" ", "").partition("->")
    inputs = left.split(",")
    if not all(map(_TERM.fullmatch, [*inputs, output])):
        raise ValueError(f"{_OP}: {subscripts!r} is not a list of subscripts such as 'ij,jk->ik'.")
    if len(inputs) != len(nodes):
        raise ValueError(f"{_OP}: {subscripts!r} describes {len(inputs)} operands, and there are {len(nodes)}.")
    spare = "".join(letter for letter in _LETTERS if letter not in subscripts)
    terms, unnamed = [], ""
    for labels, node in zip(inputs, nodes, strict=True):
        # The axes under "..." broadcast from the last, so they take the spare letters from the last too.
        count = max(node.ndim - len(labels.replace("...", "")), 0)
        own = spare[:count][::-1]
        terms.append(_Term(node, labels.replace("...", own)))
        if len(terms[-1].labels) != node.ndim:
            raise ShapeError(f"{_OP}: the subscripts {labels!r} do not fit an operand of shape {node.shape}.")
        unnamed = max(unnamed, own, key=len)
    named = Counter(filter(str.isalpha, left))
    if not arrow:
        output = "..." + "".join(sorted(label for label in named if named[label] == 1))
    if unnamed and "..." not in output:
        raise ValueError(f"{_OP}: the result of {subscripts!r} needs '...' for the axes that have no letter.")
    if any(label not in named or output.count(label) > 1 for label in filter(str.isalpha, output)):
        raise ValueError(f"{_OP}: the result of {subscripts!r} repeats a letter, or has one that no operand has.")
    return terms, output.replace("...", unnamed)


def _diagonals(term: _Term) -> _Term:
    """Return the term with each repeated letter reduced to one axis."""
    for label, count in Counter(term.labels).items():
        if count > 1:
            order = sorted(range(term.node.ndim), key=lambda axis: term.labels[axis] != label)
            node = build.permute(term.node, order)
            message = _OP + ": the axes named {} of shape {} must be equally long."
            node = build.conform(node, node.shape[:1] * count + node.shape[count:], message, label, term.node.shape)
            node = build.gather(_OP, node, [build.iota(node.shape[0], node.device)] * count, 0)
            term = _Term(node, label + term.labels.replace(label, ""))
    return term


def _summed(term: _Term, needed: str) -> _Term:
    node, labels = term
    axes = [axis for axis, label in enumerate(labels) if label not in needed]
    if axes:
        node = build.reduce(_OP, "any" if node.dtype.kind == "b" else "sum", node, axes, node.dtype)
    return _Term(node, "".join(label for label in labels if label in needed))


def _product(left: _Term, right: _Term, needed: str, lengths: dict[str, Dim]) -> _Term:
    left, right = _summed(left, needed + right.labels), _summed(right, needed + left.labels)
    batch = [label for label in left.labels if label in right.labels and label in needed]
    inner = [label for label in left.labels if label not in needed]
    rows = [label for label in left.labels if label not in right.labels]
    columns = [label for label in right.labels if label not in left.labels]
    if not (rows and inner and columns):
        labels = "".join(dict.fromkeys(max(left.labels, right.labels, key=len) + left.labels + right.labels))
        return _summed(_Term(multiplied(_OP, left.arranged(labels), right.arranged(labels)), labels), needed)

    def matrices(term: _Term, *sides: list[str]) -> Node:
        shape = (*map(lengths.__getitem__, batch), *(dims.product(map(lengths.__getitem__, side)) for side in sides))
        return build.reshape(_OP, term.arranged(batch + sides[0] + sides[1]), shape)

    labels = "".join(batch + rows + columns)
    product = build.matmul(_OP, matrices(left, rows, inner), matrices(right, inner, columns))
    return _Term(build.reshape(_OP, product, tuple(map(lengths.__getitem__, labels))), labels)


def _order(terms: Sequence[_Term], output: str, lengths: dict[str, Dim]) -> list[tuple[int, ...]]:
    if len(terms) <= 2:
        return [tuple(range(len(terms)))]
    sizes = {label: max(n, 1) if isinstance(n, int) else _SUPPOSED_LENGTH for label, n in lengths.items()}
    stand_ins = [np.broadcast_to(False, [sizes[label] for label in term.labels]) for term in terms]
    subscripts = f"{','.join(term.labels for term in terms)}->{output}"
    return np.einsum_path(subscripts, *stand_ins, optimize=("greedy", 2**62))[0][1:]


def _with_sparse(subscripts: str, arrays: Sequence[Any], dtype: DTypeLike | None) -> Array:
    """Return the product of the dense operands, contracted with each sparse one in turn."""
    nodes = [build.full(_OP, x.shape, 0, x.dtype) if is_sparse(x) else node_of(_OP, x) for x in arrays]
    terms, output = _parse(subscripts, nodes)
    dense = [term for term, x in zip(terms, arrays, strict=True) if not is_sparse(x)]
    sparse = [(term.labels, x) for term, x in zip(terms, arrays, strict=True) if is_sparse(x)]
    counts = Counter(output + "".join(own for own, _ in sparse))
    labels = "".join(dict.fromkeys(label for term in dense for label in term.labels if label in counts))
    if not dense:
        raise DTypeError(f"{_OP}: at least one operand must be dense.")
    inputs = ",".join(term.labels for term in dense)
    node = einsum(f"{inputs}->{labels}", *(Array(term.node) for term in dense), dtype=dtype)._node
    for own, matrix in sparse:
        counts.subtract(own)
        shared = [label for label in own if label in labels]
        if len(shared) != 1 or counts[shared[0]] or len(set(own)) < len(own):
            raise ShapeError(f"{_OP}: a sparse operand must have one axis that is summed against the others: {own!r}.")
        node = contracted(_OP, node, labels.index(shared[0]), matrix, own.index(shared[0]))
        labels = labels.replace(shared[0], own.replace(shared[0], ""))
    return einsum(f"{labels}->{output}", Array(node), dtype=dtype)


def einsum(
    subscripts: Any, /, *operands: Any, dtype: DTypeLike | None = None, optimize: Any = True, order: str = "K"
) -> Array:
    """Return the sums of products that Einstein's notation describes.

    Parameters
    ----------
    subscripts : str
        A letter for each axis, as in `"ij,jk->ik"`, with `...` for axes that broadcast. NumPy's other spelling, in
        which each operand is followed by a list of axis numbers, works too.
    *operands : array_like
        The arrays. A sparse matrix is summed against the others along one of its axes, as in `matmul`.
    dtype : dtype, optional
        The dtype to compute in, by default the one to which the operands promote.
    optimize : optional
        It changes nothing. Operands are always contracted in pairs, in a cheap order, and each pair is a matrix product
        or a fused sum.
    order : str, optional
        NumPy's layout of the result in memory. It changes nothing.

    Examples
    --------
    >>> int(xp.einsum("ij,ji->", xp.eye(3, dtype=xp.int64), xp.full((3, 3), 2)))
    6
    """
    arrays: Sequence[Any] = operands
    if not isinstance(subscripts, str):
        subscripts, arrays = _from_sublists((subscripts, *operands))
    if any(map(is_sparse, arrays)):
        return _with_sparse(subscripts, arrays, dtype)
    terms, output = _parse(subscripts, [node_of(_OP, array) for array in arrays])
    common = normalize_dtype(_OP, dtype, promote(_OP, [term.node.dtype for term in terms]))
    if common.kind not in "biufc":
        raise DTypeError(f"{_OP}: cannot multiply arrays of dtype {common}.")
    terms = [_diagonals(_Term(build.cast(node, common), labels)) for node, labels in terms]

    labels = "".join(dict.fromkeys("".join(term.labels for term in terms)))
    shapes = [
        tuple(term.node.shape[term.labels.index(label)] if label in term.labels else 1 for label in labels)
        for term in terms
    ]
    lengths = dict(zip(labels, build.broadcast_shapes(f"{_OP} with axes {labels!r}", *shapes), strict=True))
    terms = [_Term(build.broadcast_to(_OP, node, tuple(map(lengths.__getitem__, own))), own) for node, own in terms]

    for group in _order(terms, output, lengths):
        result, *others = [terms[place] for place in sorted(group)]
        terms = [term for place, term in enumerate(terms) if place not in group]
        while others:
            other = others.pop()
            result = _product(result, other, output + "".join(term.labels for term in terms + others), lengths)
        terms.append(result)
    return Array(_summed(terms[0], output).arranged(output))
