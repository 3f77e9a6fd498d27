"""The names under which a kind's rules meet NumPy's elementwise ufuncs and Python's operators."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from lazyops.kinds.base import Rule

UFUNCS = {name: value for name, value in vars(np).items() if isinstance(value, np.ufunc) and not value.signature}
"""By name. The standard's functions have these names too."""

OPERATORS: Mapping[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "divmod": np.divmod,
    "pow": np.power,
    "neg": np.negative,
    "pos": np.positive,
    "abs": np.absolute,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
    "invert": np.invert,
}
"""The ufunc of each operator, by the name of its method without the underscores."""


def _reflected(rule: Rule) -> Rule:
    return lambda call: rule(replace(call, args=call.args[::-1]))


def operator_rules(rules: Mapping[str, Rule]) -> dict[str, Rule]:
    """Return the rules for `__add__`, `__radd__` and so on, given those for "add" and so on."""
    forward = {f"__{name}__": rule for name, rule in rules.items()}
    return forward | {f"__r{name}__": _reflected(rule) for name, rule in rules.items()}
