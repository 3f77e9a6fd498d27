"""The signatures of drafts see histograms and bincounts as the first drafts did."""

import gc
import pickle
import weakref

import numpy as np
import pytest

import lazyops as xp
from lazyops.api.extras import counting_drafts
from lazyops.driver.new_target import Layout
from lazyops.ir.former import as_signed
from lazyops.ir.walk import topological

VALUES = np.arange(70_000, dtype="uint16") % 9
COUNTS = {
    "a range": (lambda x: xp.histogram(x, 5, (0, 8))[0], "Source Blockwise Reduce"),
    "another range": (lambda x: xp.histogram(x, 5, (0, 9))[0], "Source Blockwise Reduce"),
    "edges": (lambda x: xp.histogram(x, [0, 1, 8])[0][1:], "Source Source Blockwise Reduce View"),
    "weights": (lambda x: xp.histogram(x, 5, (0, 8), weights=x)[0], "Source Blockwise Reduce"),
    "no range": (lambda x: xp.histogram(x, 5)[1], "Source Reduce View Reduce View Concat Apply Pick"),
}
NAMES = ["_as_one_cell", "_bincount", "_bins_needed", "_count_between", "_count_evenly", "_even_edges"]


def kinds(array):
    return [type(node).__name__ for node in topological([as_signed(array._node)])]


def digest(count):
    node = count(xp.from_array(VALUES, 30_000))._node
    return Layout((), node.dtype, (), node).digest()


@pytest.mark.parametrize("name", COUNTS)
def test_a_histogram_is_signed_as_counts_of_each_chunk(name):
    count, expected = COUNTS[name]
    assert kinds(count(xp.from_array(VALUES, 30_000))) == expected.split()


def test_a_bincount_is_signed_alike_however_it_is_counted():
    narrow, wide = (kinds(xp.bincount(xp.from_array(VALUES.astype(dtype)))[1:]) for dtype in ("uint16", "uint32"))
    assert narrow == wide
    assert narrow[-4:] == ["Apply", "Pick", "Deferred", "View"]


def test_signatures_repeat_and_tell_counts_apart():
    counts = [*(count for count, _ in COUNTS.values()), xp.bincount, lambda x: xp.bincount(x, minlength=20)]
    digests = list(map(digest, counts))
    assert digests == list(map(digest, counts))
    assert len(set(digests)) == len(counts)


@pytest.mark.parametrize("name", NAMES)
def test_functions_in_a_signature_keep_their_names(name):
    pickled = pickle.dumps(getattr(counting_drafts, name), protocol=0)
    assert pickled.startswith(f"clazyops.api.extras.counting\n{name}\n".encode())


def test_a_signature_keeps_nothing_alive():
    x = xp.from_array(VALUES)
    results, source = [*xp.histogram(x, 5), *xp.histogram(x, x[:3]), xp.bincount(x)], weakref.ref(x._node)
    del x, results
    gc.collect()
    assert source() is None
