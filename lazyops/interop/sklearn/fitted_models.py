"""Computing the lazy attributes of a scikit-learn model when its fit ends.

An estimator keeps whatever its arithmetic gave, which for lazy arrays is an expression over the training data. Left so,
the model would change with that data, and its pickle would hold it. scikit-learn has no hook at the end of a fit, so
the methods that fit are wrapped. A call that is given no lazy array runs as before.
"""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any
from weakref import WeakSet

from lazyops.array_object import implicit
from lazyops.array_object.array import Array
from lazyops.array_object.operands import is_dask_array, known_values, wrap
from lazyops.ir.errors import MemoryBudgetError
from lazyops.ir.node import Node
from lazyops_scheduler.storage.chunks.stamps import is_private, private

_FITTING = ("fit", "partial_fit", "fit_transform", "fit_predict")
_wrappers: WeakSet[Callable[..., Any]] = WeakSet()


def _replace_arrays(estimator: Any, replace: Callable[[Array], Array]) -> None:
    """Replace the lazy arrays that an estimator holds, in containers and helper objects too, but not its parameters."""
    packages = {kind.__module__.partition(".")[0] for kind in type(estimator).__mro__} - {"builtins", "abc"}
    seen: set[int] = set()

    def visit(value: Any) -> Any:
        if isinstance(value, Array):
            return replace(value)
        if isinstance(value, tuple):
            items = list(map(visit, value))
            is_same = all(new is old for new, old in zip(items, value, strict=True))
            return value if is_same else getattr(value, "_make", type(value))(items)
        is_helper = hasattr(value, "__dict__") and type(value).__module__.partition(".")[0] in packages
        if (is_helper or isinstance(value, (list, dict))) and id(value) not in seen:
            seen.add(id(value))
            holder: Any = value if isinstance(value, (list, dict)) else vars(value)
            parameters = inspect.signature(type(value)).parameters if hasattr(value, "get_params") else ()
            for key, old in list(enumerate(holder) if isinstance(holder, list) else holder.items()):
                if key not in parameters and (new := visit(old)) is not old:
                    holder[key] = new
        return value

    visit(estimator)


def _compute_attributes(estimator: Any) -> None:
    """Give an estimator the values of its lazy attributes, from one run. The arrays that it held are left alone."""
    pending: dict[Node, None] = {}
    dispatches = sys.modules["sklearn"].get_config()["array_api_dispatch"]

    def is_kept(array: Array) -> bool:
        # An estimator that was written for dask.array, as those of dask-ml are, means what it leaves lazy.
        return is_dask_array(array) and not dispatches

    def note(array: Array) -> Array:
        if not is_kept(array) and ((known := known_values(array._node)) is None or not is_private(known)):
            pending[array._node] = None
        return array

    _replace_arrays(estimator, note)
    if not pending:
        return
    name = type(estimator).__name__
    try:
        values = implicit.values(f"fitting {name}", list(pending))
    except MemoryBudgetError as error:
        shapes = ", ".join(str(node.shape) for node in pending)
        error.add_note(f"A fitted {name} keeps arrays of shapes {shapes} in memory. Its budget is lazyops.memory.")
        raise
    computed = {node: wrap(private(value)) for node, value in zip(pending, values, strict=True)}
    _replace_arrays(estimator, lambda x: x if is_kept(x) or x._node not in computed else type(x)(computed[x._node]))


def _fit(method: Callable[..., Any], estimator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    result = method(estimator, *args, **kwargs)
    if any(isinstance(argument, Array) for argument in (*args, *kwargs.values())):
        _compute_attributes(estimator)
    return result


def _wrapped(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def fit(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return _fit(method, self, args, kwargs)

    _wrappers.add(fit)
    return fit


def _wrap_fitting(estimator_class: type) -> None:
    """Wrap the methods of a class and of its mixins. Those that are no plain functions hand on to other estimators."""
    for owner in estimator_class.__mro__:
        for name in _FITTING:
            if inspect.isfunction(method := vars(owner).get(name)) and method not in _wrappers:
                setattr(owner, name, _wrapped(method))


def _wrap_estimators(module: ModuleType) -> None:
    """Wrap the subclasses of BaseEstimator that exist, and those to come."""
    base = module.BaseEstimator

    def __init_subclass__(cls: Any, /, **keywords: Any) -> None:
        super(base, cls).__init_subclass__(**keywords)
        _wrap_fitting(cls)

    base.__init_subclass__ = classmethod(__init_subclass__)
    classes = base.__subclasses__()
    while classes:
        _wrap_fitting(subclass := classes.pop())
        classes += subclass.__subclasses__()


HOOKS = {"sklearn.base": _wrap_estimators}
