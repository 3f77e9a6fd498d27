"""The labels, positions and weights that lazyops makes on the host follow an array to its GPU."""

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import lazyops as xp
import lazyops.da as da
from lazyops.ir.walk import topological
from lazyops.passes import optimize
from lazyops.passes.groups import compute_groups_together
from lazyops_scheduler.devices import named
from tests.gpu.stand_ins import StrictGpu, standing_in
from tests.gpu.traffic import counting
from tests.passes import test_batching, test_groups

GPU = "cuda:0"
TABLE = np.random.default_rng(0).normal(size=(120, 8))
DAYS = pd.date_range("2000", periods=len(TABLE))
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture
def strict():
    with standing_in(gpu := StrictGpu()):
        yield gpu


@pytest.fixture(params=["strict", pytest.param("device", marks=pytest.mark.gpu)])
def gpu(request):
    if request.param == "device":
        yield named(GPU)
        return
    with dask.config.set({"lazyops.kernel": "interpreter"}):  # Building each kernel for the host would take a second.
        yield request.getfixturevalue("strict")


def labelled(data):
    return xr.DataArray(data, {"time": DAYS, "x": np.arange(8.0)})


@pytest.mark.parametrize(
    ("cases", "formula", "keys"),
    [
        *(
            pytest.param(test_groups, formula, test_groups.GROUPS[keys], id=f"{name}-{keys}")
            for name, formula in test_groups.FORMULAS.items()
            for keys in ("one short", "weeks")
            if name != "weighted"  # It has operands on the host.
        ),
        *(
            pytest.param(test_batching, formula, test_batching.SELECTIONS[keys], id=f"{name}-{keys}")
            for name, formula in test_batching.FORMULAS.items()
            for keys in ("days", "uneven")
            if name in ("anomaly", "numbered", "ordered")
        ),
    ],
)
def test_a_loop_over_parts_is_one_expression(gpu, cases, formula, keys):
    got, want = (
        m.concat([formula(m, x[key], k) for k, key in enumerate(keys, 2)])
        for m, x in ((xp, xp.from_array(gpu.upload(cases.A))), (np, cases.A))
    )
    planned = optimize(compute_groups_together([got._node]))
    assert len(topological(planned)) < len(topological([got._node])) // 2
    np.testing.assert_allclose(gpu.download(got.compute()), want, 1e-12, 1e-12, strict=True)


def test_more_groups_take_no_more_launches(strict):
    def launches(groups):
        given = [labelled(data) for data in (da.asarray(xp.from_array(strict.upload(TABLE))), TABLE)]
        grouped = [each.assign_coords(group=("time", np.arange(120) % groups)).groupby("group") for each in given]
        got, want = (each.map(lambda own: own / own.max("time")).data for each in grouped)
        with counting(strict) as traffic:
            result = got.compute()
        np.testing.assert_array_equal(strict.download(result), want)
        return traffic.launches

    assert launches(30) == launches(6) < 10


@pytest.mark.parametrize("method", ["linear", "nearest"])
@pytest.mark.parametrize("has_points", [False, True])
def test_xarray_interpolates(gpu, method, has_points):
    across, times = np.array([-1, 0.3, 2, 6.9, np.nan]), DAYS[:5] + pd.Timedelta("3h")
    places = {"x": ("point", across), "time": ("point", times)} if has_points else {"x": across[:-1], "time": times}
    got = labelled(da.asarray(xp.from_array(gpu.upload(TABLE)))).interp(places, method)
    np.testing.assert_allclose(gpu.download(got.data.compute()), labelled(TABLE).interp(places, method), 1e-12)


@pytest.mark.parametrize(
    "job",
    [
        lambda x: xp.random.default_rng(0).permutation(x),
        lambda x: xp.random.default_rng(0).choice(x, 5, replace=False),
        lambda x: da.cov(x, rowvar=False),
    ],
    ids=["permutation", "choice", "cov"],
)
def test_gives_what_the_host_does(gpu, job):
    got = job(xp.from_array(gpu.upload(TABLE))).compute()
    np.testing.assert_allclose(gpu.download(got), job(xp.from_array(TABLE)).compute(), 1e-12)


def test_a_triangular_solve_is_one_call_of_the_library(strict):
    triangle = np.triu(TABLE @ TABLE.T) + 50 * np.eye(len(TABLE))
    lazy = xp.linalg.solve_triangular(*(xp.from_array(strict.upload(each)) for each in (triangle, TABLE)))
    with counting(strict) as traffic:
        solved = lazy.compute()
    assert traffic.launches < 10
    np.testing.assert_allclose(triangle @ strict.download(solved), TABLE, atol=1e-12)
