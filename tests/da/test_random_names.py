"""Every distribution of dask.array's, under its legacy names too."""

import numpy as np
import pytest

import lazyops as xp
import lazyops.da as da
from tests.oracle import assert_same

PARAMETERS = {
    "f": (5, 30), "geometric": (0.3,), "gumbel": (1, 2), "hypergeometric": (5, 9, 4), "laplace": (1, 2),
    "logistic": (1, 2), "logseries": (0.6,), "negative_binomial": (3, 0.4), "noncentral_chisquare": (3, 2),
    "noncentral_f": (5, 30, 2), "pareto": (9,), "power": (3,), "rayleigh": (2,), "standard_cauchy": (),
    "standard_exponential": (), "standard_gamma": (2,), "triangular": (0, 1, 4), "vonmises": (1, 2), "wald": (2, 3),
    "weibull": (2,), "zipf": (3,), "randint": (2, 7), "random_integers": (1, 4), "random_sample": (),
    "multinomial": (9, [0.2, 0.8]),
}  # fmt: skip


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", PARAMETERS)
def test_values_are_distributed_as_numpys(name):
    ours = getattr(da.random.RandomState(0), name)(*PARAMETERS[name], 4000, 1500).compute()
    theirs = getattr(np.random.RandomState(0), name)(*PARAMETERS[name], 4000)
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    for cut in np.quantile(theirs, [0.2, 0.5, 0.8]):
        np.testing.assert_allclose((ours <= cut).mean(0), (theirs <= cut).mean(0), atol=0.04)


def test_seeding_again_repeats_the_values_whatever_the_chunks():
    draws = []
    for chunks in (3, 7):
        da.random.seed(5)
        draws.append(da.random.multinomial(4, [0.5, 0.5], (10, 2), chunks) + da.random.random(2, chunks))
    assert_same(*da.compute(*draws))


def test_parameters_may_be_lazy():
    ends = da.arange(1, 5, chunks=3) * 100.0
    drawn = da.random.default_rng(np.random.PCG64(1)).triangular(ends - 1, ends, ends + 1, (3, 4))
    assert (abs(drawn - ends) <= 1).all().compute()


def test_a_legacy_name_points_to_its_place():
    with pytest.raises(AttributeError, match=r"Use lazyops\.da\.random\.normal"):
        xp.random.normal()
