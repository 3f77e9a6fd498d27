"""Groups, windows and ranks that span many blocks, for the back ends whose random cases are too small for that."""

import dask
import numpy as np

import lazyops as xp
from tests.api.cases.groups import by_looping
from tests.windows import filled, moving

RANDOM = np.random.default_rng(0)
VALUES = np.where(RANDOM.random((1_200, 3)) < 0.05, np.nan, RANDOM.normal(size=(1_200, 3)).round(2))
WEIGHTS = RANDOM.integers(0, 4, VALUES.shape)
SCATTERED, SORTED = RANDOM.integers(-1, 6, (1_200, 3)), np.arange(1_200)[:, None] // 7
SMALL_BLOCKS = {"lazyops.block-size": 8 * 600, "lazyops.device-block-size": 8 * 600, "lazyops.chunk-size": 500}


def by_label(labels, func):
    options = {"func": func, "size": (labels.max() + 2,), "axis": 0, "fill_value": 0}
    return lambda x: xp.reduce_by(x, labels, **options), lambda a: by_looping(a, labels, **options)


def like_numpy(name, *arguments, **options):
    return [lambda x, module=module: getattr(module, name)(x, *arguments, **options) for module in (xp, np)]


CASES = {
    "scattered labels": by_label(SCATTERED, "nanvar"),
    "sorted labels": by_label(SORTED, "nanargmax"),
    "histogram": [lambda x, module=module: module.histogram(x, 9, (-2, 2))[0] for module in (xp, np)],
    "window longer than a chunk": [
        lambda x, function=function: function(x, [250], "std", axis=[0], min_count=9)
        for function in (xp.moving, moving)
    ],
    "fill": (lambda x: xp.ffill(x, 0), lambda a: filled(a, 0, None, backwards=False)),
    "top-k": (lambda x: xp.argtopk(x, -7, axis=0), lambda a: np.argsort(a, 0, stable=True)[:7]),
    "selection": like_numpy("nanquantile", [0.1, 0.5], axis=0),
    "weighted selection": like_numpy("nanquantile", 0.3, axis=0, method="inverted_cdf", weights=WEIGHTS),
}


def check(name, device="cpu"):
    ours, reference = CASES[name]
    with dask.config.set(SMALL_BLOCKS):
        result = ours(xp.asarray(VALUES, chunks=(170, 3)).to_device(device)).to_device("cpu").compute()
    np.testing.assert_allclose(result, reference(VALUES), rtol=1e-12)
