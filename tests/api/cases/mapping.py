import numpy as np
from hypothesis import strategies as st

from tests.api.registry import Call, case
from tests.oracle import arrays, axis_of, broadcastable, shapes

PAD_MODES = {"periodic": "wrap", "reflect": "symmetric", "nearest": "edge"}


def blend(x, y, weight=1):
    return x * weight + y


@case("map_blocks")
def blocks(draw, name):
    x = draw(arrays("int16", special=False))
    y = draw(arrays("float32", broadcastable(x.shape), special=False))
    inputs = draw(st.permutations([x, y]))
    return Call(lambda xp, x, y: xp.map_blocks(blend, x, y, weight=3), *inputs, oracle=lambda x, y: blend(x, y, 3))


def stencil(block, depths):
    """Weigh every neighbour within the depths differently. Those past the block's edge count as zero."""
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(block, depths), [sum(pair) + 1 for pair in depths])
    weights = np.arange(1, np.prod(windows.shape[block.ndim :]) + 1).reshape(windows.shape[block.ndim :])
    return np.tensordot(windows, weights, block.ndim)


@case("map_overlap")
def overlaps(draw, name):
    x = draw(arrays("int64", shapes(min_dims=1, max_dims=2, min_side=1), special=False))
    reach = st.sampled_from([1, 2, 0, 9])
    depths = draw(st.tuples(*[st.tuples(reach, reach)] * x.ndim))
    boundaries = draw(st.tuples(*[st.sampled_from([*PAD_MODES, "none", 7])] * x.ndim))

    def oracle(x):
        middle = tuple(slice(before, before + length) for (before, _), length in zip(depths, x.shape, strict=True))
        widths = [[pair if other == axis else (0, 0) for other in range(x.ndim)] for axis, pair in enumerate(depths)]
        for width, boundary in zip(widths, boundaries, strict=True):
            if boundary != "none":
                x = (
                    np.pad(x, width, PAD_MODES[boundary])
                    if boundary in PAD_MODES
                    else np.pad(x, width, constant_values=7)
                )
        for width, boundary in zip(widths, boundaries, strict=True):
            x = np.pad(x, width) if boundary == "none" else x
        return stencil(x, depths)[middle]

    return Call(
        lambda xp, x: xp.map_overlap(stencil, x, depth=depths, boundary=boundaries, depths=depths), x, oracle=oracle
    )


def running_and_total(x, y):
    return np.cumsum(x * y, axis=-1), np.sum(x * y, axis=-1) / 2


@case("apply_gufunc")
def gufuncs(draw, name):
    x = draw(arrays("int64", shapes(min_dims=1), special=False))
    axis = draw(axis_of(x.ndim))
    lines = np.moveaxis(x, axis, -1)
    y = draw(arrays("int8", (*draw(broadcastable(lines.shape[:-1])), lines.shape[-1]), special=False))
    keywords = {"axes": [axis, -1, axis, ()], "vectorize": draw(st.booleans())}
    running, total = running_and_total(lines, y)
    return Call(
        lambda xp, x, y: xp.apply_gufunc(running_and_total, "(i),(i)->(i),()", x, y, **keywords),
        x,
        y,
        oracle=lambda x, y: (np.moveaxis(running, -1, axis), total),
    )
