"""What `x[key]` and `x[key] = value` build."""

from lazyops.ir import build


def select(node, key):
    return build.index(node, key if isinstance(key, tuple) else (key,))


def assign(node, key, value):
    raise NotImplementedError
