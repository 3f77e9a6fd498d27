"""Everything public has a docstring that names its parameters, or points to one that does."""

import functools
import inspect
import re

import array_api_strict
import pytest

import lazyops
import lazyops.da

DA_MODULES = ("core", "fft", "image", "lib", "linalg", "ma", "overlap", "random", "reductions", "stats")
STANDARD = re.compile(r"https://data-apis\.org/array-api/\S+/array_api\.([\w.]+)\.html")


def is_ours(value):
    return str(getattr(value, "__module__", "")).startswith("lazyops")


def members(namespace, path):
    """Yield the path of each function, class, method and property, with the thing itself."""
    names = [name for name in dir(namespace) if name[0] != "_"] if inspect.isclass(namespace) else namespace.__all__
    for name in names:
        value = getattr(namespace, name, None)
        if isinstance(value, property) or (callable(value) and is_ours(value)):
            yield f"{path}.{name}", value
        if inspect.ismodule(value) or (inspect.isclass(value) and is_ours(value)):
            yield from members(value, f"{path}.{name}")


PUBLIC = dict(members(lazyops, "lazyops")) | dict(members(lazyops.da, "lazyops.da"))
for _name in DA_MODULES:
    PUBLIC |= members(getattr(lazyops.da, _name), f"lazyops.da.{_name}")


def parameters(value):
    """Return the parameters of a function or method. A class is described by its attributes."""
    return set() if not inspect.isroutine(value) else set(inspect.signature(value).parameters) - {"self"}


def names_in(doc):
    """Return the words before the examples. The article is no name."""
    prose = doc.split(">>>")[0]
    return set(re.findall(r"\w+", re.sub(r"(?<![`(])\b[aA]\s(?=[^\s:])", "", prose)))


def pointed_to(path, doc):
    """Yield the public names that a docstring has in backticks, looking first in the innermost namespace."""
    for name in re.findall(r"`([\w.]+)[`(]", doc):
        scopes = [path.rsplit(".", depth)[0] + "." for depth in range(1, path.count(".") + 1)]
        found = (scope + name for scope in [*scopes, ""] if scope + name in PUBLIC and scope + name != path)
        if target := next(found, None):
            yield target


def undocumented(path, value, hops=2):
    doc = inspect.getdoc(value) or ""
    missing = parameters(value) - names_in(doc)
    if page := STANDARD.search(doc):
        missing -= parameters(functools.reduce(getattr, page[1].split("."), array_api_strict))
    for target in pointed_to(path, doc) if hops and missing else ():
        explained = names_in(inspect.getdoc(PUBLIC[target])) if inspect.isclass(PUBLIC[target]) else set()
        explained |= parameters(PUBLIC[target]) - undocumented(target, PUBLIC[target], hops - 1)
        passed_on = {p.name for p in inspect.signature(value).parameters.values() if "VAR" in p.kind.name}
        missing -= explained | passed_on
    return missing


def test_the_walk_reaches_methods_and_submodules():
    names = ["sin", "Array.sum", "linalg.svd", "random.Generator.normal", "da.Array.name", "da.ma.count", "da.sum"]
    assert {f"lazyops.{name}" for name in names} <= PUBLIC.keys()


def test_everything_public_has_a_docstring():
    assert [path for path, value in PUBLIC.items() if not inspect.getdoc(value)] == []


def test_every_parameter_is_named_or_pointed_to():
    assert {path: missing for path, value in PUBLIC.items() if (missing := undocumented(path, value))} == {}


@pytest.mark.parametrize(
    ("doc", "missing"),
    [
        ("Return a total.", {"a", "axis", "spread"}),
        ("Return the total of `a` along an axis.\n\n>>> total(spread=1)", {"spread"}),
        ("Return a total, with the parameters of `sum`.", {"spread"}),
        ("Return a total, with the parameters of `no_such_name`.", {"a", "axis", "spread"}),
    ],
)
def test_a_parameter_that_is_left_out_is_noticed(doc, missing):
    def total(a, axis, spread): ...

    total.__doc__ = doc
    assert undocumented("lazyops.da.total", total) == missing
