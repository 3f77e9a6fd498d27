import asyncio
from collections import Counter

import numcodecs
import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from zarr.storage import MemoryStore

from lazyops_scheduler.errors import StorageError
from lazyops_scheduler.geometry.grids import slices, whole
from lazyops_scheduler.storage import open_zarr
from lazyops_scheduler.storage.chunks.fetching import joined
from lazyops_scheduler.storage.formats.zarr.internals import wait
from tests.scheduler.storage.support import cells, sample

VALUES = sample((40, 16))
LAYOUTS = {
    "chunks": {"chunks": (4, 16)},
    "shards": {"chunks": (2, 4), "shards": (20, 16)},
    "filters": {"chunks": (4, 16), "zarr_format": 2, "filters": [numcodecs.Shuffle(8)]},
}


class CountingStore(MemoryStore):
    gets = None

    async def get(self, key, prototype=None, byte_range=None):
        if self.gets is not None:
            self.gets.append((key, byte_range))
        return await super().get(key, prototype, byte_range)


def counted(layout):
    store = CountingStore()
    zarr.create_array(store, data=VALUES, **LAYOUTS[layout])
    reader = open_zarr(store)
    store.gets = []
    return reader, store.gets


def settle():
    wait(asyncio.sleep(0.01))


def read_all(reader, regions):
    for region in regions:
        np.testing.assert_array_equal(reader.read(region), VALUES[slices(region)])


@pytest.mark.parametrize("layout", ["chunks", "filters"])
def test_chunks_are_asked_for_ahead_as_far_as_memory_allows(layout):
    reader, gets = counted(layout)
    regions = cells(VALUES.shape, (4, 16))
    with reader.read_ahead(regions, reader._fetcher.useful_bytes(whole(VALUES.shape)) // 2):
        settle()
        assert len(gets) == 5
        read_all(reader, regions[:2])
        settle()
        assert len(gets) == 7
        read_all(reader, regions[2:])
    assert len(gets) == 10


@pytest.mark.parametrize("nbytes", [0, 2**30])
@pytest.mark.parametrize("steps", [(1, 16), (6, 16), (40, 16)])
def test_chunk_that_neighbouring_regions_share_is_fetched_once(steps, nbytes):
    reader, gets = counted("chunks")
    with reader.read_ahead(regions := cells(VALUES.shape, steps), nbytes):
        read_all(reader, regions)
    assert set(Counter(gets).values()) == {1}


def test_contexts_of_one_thread_share_their_requests():
    reader, gets = counted("chunks")
    regions = cells(VALUES.shape, (4, 16))
    with reader.read_ahead(regions[1:], 2**18), reader.read_ahead(regions[:-1], 2**18):
        for pair in zip(regions[1:], regions, strict=False):
            read_all(reader, pair)
    assert len(gets) == 10


def test_reading_ahead_goes_on_after_regions_that_were_left_unread():
    reader, gets = counted("chunks")
    regions = cells(VALUES.shape, (4, 16))
    with reader.read_ahead(regions, reader._fetcher.weight * 3):
        read_all(reader, regions[5:6])
        settle()
        assert {key for key, _ in gets} >= {"c/6/0", "c/7/0", "c/8/0"}
        assert "c/4/0" not in {key for key, _ in gets}


def test_window_of_a_shard_takes_its_index_and_few_ranges():
    reader, gets = counted("shards")
    regions = [(range(row, row + 2), range(16)) for row in range(0, 8, 2)]
    with reader.read_ahead(regions, 2**30):
        read_all(reader, regions)
    assert [type(span).__name__ for _, span in gets] == ["SuffixByteRequest", "RangeByteRequest"]
    assert gets[1][1].end - gets[1][1].start < VALUES[:10].nbytes * 1.3
    gets.clear()
    read_all(reader, [whole(VALUES.shape)])
    assert gets == [("c/0/0", None), ("c/1/0", None)]


def test_failed_fetch_is_raised_only_by_the_read_that_needs_it():
    class Damaged(CountingStore):
        async def get(self, key, prototype=None, byte_range=None):
            if key == "c/3/0" and self.gets is not None:
                raise OSError("bad sector")
            return await super().get(key, prototype, byte_range)

    zarr.create_array(store := Damaged(), data=VALUES, chunks=(4, 16))
    reader, regions, store.gets = open_zarr(store), cells(VALUES.shape, (4, 16)), []
    with reader.read_ahead(regions, 2**30):
        read_all(reader, regions[:3])
        with pytest.raises(StorageError, match=r"c[/\\]3[/\\]0: bad sector"):
            reader.read(regions[3])


def test_shard_replaced_after_its_index_was_read_is_an_error(bucket, link, s3_options):
    array = zarr.create_array(f"{bucket}/a", data=VALUES, **LAYOUTS["shards"], storage_options=s3_options)
    reader, regions = open_zarr(f"{bucket}/a", None, link.options), cells((20, 16), (2, 4))
    with reader.read_ahead(regions, 0):
        read_all(reader, regions[:1])
        array[...] = VALUES + 1
        with pytest.raises(StorageError, match="replaced or removed"):
            reader.read(regions[-1])


def spans(length):
    bounds = st.tuples(st.integers(0, length - 1), st.integers(1, 12), st.sampled_from([1, 1, 5]))
    return bounds.map(lambda at: range(at[0], min(at[0] + at[1], length), at[2]))


REGIONS = st.lists(st.tuples(spans(40), spans(16)), max_size=6)


@pytest.mark.parametrize("layout", ["chunks", "shards"])
def test_any_announcement_gives_the_right_values(layout):
    reader, _ = counted(layout)

    @settings(max_examples=40, deadline=None, derandomize=True)
    @given(REGIONS, REGIONS, st.sampled_from([0, 2**14, 2**18]), st.data())
    def check(announced, others, nbytes, data):
        read = data.draw(st.lists(st.sampled_from([*announced, *others, whole((1, 1))]), max_size=8))
        with reader.read_ahead(announced, nbytes), reader.read_ahead(others[:2], nbytes):
            read_all(reader, read)

    check()


@settings(max_examples=50, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 300), st.integers(1, 30)), max_size=12))
def test_joined_ranges_cover_their_chunks_with_little_more(extents):
    ranges = joined(extents)
    assert all(any(low <= start and start + size <= low + n for low, n in ranges) for start, size in extents)
    assert sum(size for _, size in ranges) <= 1.75 * sum(size for _, size in extents)
