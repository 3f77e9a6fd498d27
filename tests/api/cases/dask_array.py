"""Cases for arrays from and to dask.array."""

import dask
import dask.array as da
import numpy as np

from tests.api.registry import Call, case, exempt
from tests.oracle import arrays, assert_same, chunkings

exempt("cluster/test_local_schedulers.py", "submit")


@case("from_delayed")
def from_delayed(draw, name):
    a = draw(arrays())
    return Call(lambda xp: xp.from_delayed(dask.delayed(a.copy)(), a.shape, a.dtype), oracle=lambda: a)


@case("from_dask")
def from_dask(draw, name):
    a = draw(arrays())
    d = da.from_array(a, chunks=draw(chunkings(a.shape)))
    return Call(
        lambda xp: xp.from_dask(d).T if a.ndim == 2 else xp.from_dask(d), oracle=lambda: a.T if a.ndim == 2 else a
    )


@case("to_dask")
def to_dask(draw, name):
    a = draw(arrays())

    def check(d):
        assert (d.shape, d.dtype) == (a.shape, a.dtype)
        assert_same(np.asarray(d.compute()), a)

    return Call(lambda xp, x: xp.to_dask(x), a, check=check, counts=True)
