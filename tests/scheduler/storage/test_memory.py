import pickle
import subprocess
import sys
import threading

import numpy as np
import pytest

from lazyops_scheduler.errors import DTypeError, ShapeError, StorageError
from lazyops_scheduler.geometry.grids import regular_grid, whole
from lazyops_scheduler.storage import MemoryReader, MemoryWriter, open_npy, reader_for, writer_for
from tests.scheduler.storage.support import assert_reads, fill, sample
from tests.systems import replaces_open_files


def test_importing_storage_imports_no_storage_library():
    code = "import sys, lazyops_scheduler.storage; print({'zarr', 'h5py', 'fsspec', 'numcodecs'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("shape", [(), (9,), (5, 6)])
def test_native_array_is_read_and_written_through_views(shape):
    array = sample(shape)
    reader = reader_for(array)
    assert_reads(reader, array)
    assert reader.footprint(shape) == 0
    assert np.shares_memory(reader.read(whole(shape)), array)
    assert np.shares_memory(writer_for(array).view(whole(shape)), array)


@pytest.mark.parametrize("array", [sample(8, ">f4"), np.zeros(33, "u1")[1:].view("f4")], ids=["swapped", "unaligned"])
def test_awkward_memory_is_converted(array):
    assert_reads(MemoryReader(array), array)
    assert MemoryReader(array).footprint((8,)) == 32
    assert MemoryWriter(array).view(whole((8,))) is None
    fill(MemoryWriter(array), np.arange(8, dtype="f4"))
    np.testing.assert_array_equal(array, np.arange(8))


def test_overlap_is_exact():
    array = np.zeros((6, 6))
    writer = MemoryWriter(array[::2])
    assert not writer.disturbs(MemoryReader(array[1::2]))
    assert writer.disturbs(MemoryReader(array.T))
    assert writer.mirrors(MemoryReader(array[::2]))
    assert not writer.mirrors(MemoryReader(array[:3]))
    assert not MemoryWriter(array).mirrors(MemoryReader(array.T))
    assert not MemoryWriter(array).mirrors(MemoryReader(array.view("i8")))


def test_masked_and_unwritable_arrays_are_refused():
    for make in reader_for, writer_for:
        with pytest.raises(DTypeError, match="mask"):
            make(np.ma.masked_less(np.arange(3), 1))
    with pytest.raises(StorageError, match="read-only"):
        writer_for(np.frombuffer(bytes(8)))
    with pytest.raises(StorageError, match="share memory"):
        writer_for(np.lib.stride_tricks.as_strided(np.zeros(1), (3,), (0,)))
    with pytest.raises(DTypeError, match="list is not an array"):
        writer_for([1, 2])


def test_memmap_views_are_read_here_and_from_the_file_elsewhere(tmp_path):
    array = sample((700, 600), ">f8")
    np.save(tmp_path / "a.npy", array)
    reader = reader_for(np.load(tmp_path / "a.npy", mmap_mode="r")[::-2, 5:].T)
    assert_reads(reader, array[::-2, 5:].T)
    assert_reads(pickle.loads(pickle.dumps(reader)), array[::-2, 5:].T)
    if sys.platform != "darwin":
        assert len(pickle.dumps(reader)) < 2000


@replaces_open_files
def test_memmap_stays_that_of_its_file_when_another_takes_the_name(tmp_path):
    np.save(tmp_path / "a.npy", array := sample((700, 600), ">f8"))
    reader = reader_for(np.load(tmp_path / "a.npy", mmap_mode="r")[::-2, 5:].T)
    np.save(tmp_path / "b.npy", -array)
    (tmp_path / "b.npy").replace(tmp_path / "a.npy")
    assert not reader.portable
    assert_reads(pickle.loads(pickle.dumps(reader)), array[::-2, 5:].T)


def test_copy_on_write_memmap_keeps_its_edits(tmp_path):
    np.save(tmp_path / "a.npy", np.zeros(5000))
    mapped = np.load(tmp_path / "a.npy", mmap_mode="c")
    mapped[:] = 3
    assert_reads(reader_for(mapped), np.full(5000, 3.0))


def test_memmap_target_knows_other_readers_of_its_file(tmp_path):
    path, values = tmp_path / "a.npy", sample((40, 30))
    np.save(path, np.zeros((40, 30)))
    mapped = np.load(path, mmap_mode="r+")
    writer = writer_for(mapped)
    assert writer.mirrors(reader_for(mapped))
    assert writer.disturbs(open_npy(path))
    assert writer.disturbs(reader_for(np.load(path, mmap_mode="r").T))
    assert not writer.mirrors(reader_for(np.load(path, mmap_mode="r")[::-1]))
    assert not writer.disturbs(reader_for(values))
    fill(writer, values, (7, 11))
    np.testing.assert_array_equal(np.load(path), values)


class Wrapper:
    def __init__(self, array, answer=lambda block: block):
        self.array, self.shape, self.dtype, self.answer, self.asked = array, array.shape, array.dtype, answer, []

    def __getitem__(self, index):
        self.asked.append(index)
        return self.answer(self.array[index])

    def __setitem__(self, index, values):
        self.array[index] = values

    def __array__(self, *args, **kwargs):
        raise AssertionError("converted whole")


def test_unknown_object_is_sliced_cell_by_cell_under_its_lock():
    lock, array = threading.Lock(), sample((20, 17))
    source = Wrapper(array, lambda block: block if lock.locked() else None)
    assert_reads(reader_for(source, lock=lock).in_chunks(regular_grid(array.shape, (6, 5))), array)
    for rows, columns in source.asked:
        assert rows.start // 6 == (rows.stop - 1) // 6
        assert columns.start // 5 == (columns.stop - 1) // 5


@pytest.mark.parametrize(
    ("answer", "error"),
    [(np.ravel, ShapeError), (lambda block: block * 1j, DTypeError), (np.ma.masked_all_like, DTypeError)],
)
def test_unknown_object_that_answers_wrongly_is_caught(answer, error):
    with pytest.raises(error, match=r"Wrapper\[0:4, 0:3\]"):
        reader_for(Wrapper(sample((4, 3), "i8"), answer)).read(whole((4, 3)))


@pytest.mark.parametrize("wrap", [Wrapper, np.asarray])
def test_region_of_a_target_is_filled(wrap):
    array, expected = np.zeros((9, 4)), np.zeros((9, 4))
    expected[2:-1] = sample((6, 4))
    writer = writer_for(wrap(array), (slice(2, -1),))
    assert writer.disturbs(reader_for(Wrapper(array)))
    fill(writer, expected[2:-1], (4, 3))
    np.testing.assert_array_equal(array, expected)
    with pytest.raises(ShapeError, match="step one"):
        writer_for(wrap(array), (slice(0, 4, 2),))
