"""What the storage tests share."""

import os

import numpy as np

from lazyops_scheduler.geometry.grids import cell_region, regular_grid, slices, touched_cells, whole


def sample(shape, dtype="f8"):
    values = np.random.default_rng(0).uniform(0, 100, shape)
    return np.asarray(values > 50 if np.dtype(dtype) == bool else values).astype(dtype)


def regions(shape, count=12):
    """Yield the whole array, and then random regions with steps."""
    rng = np.random.default_rng(1)
    yield whole(shape)
    for _ in range(count):
        bounds = [sorted(rng.integers(0, length, 2).tolist()) for length in shape]
        yield tuple(range(low, high + 1, int(rng.choice([1, 1, 2, 7]))) for low, high in bounds)


def assert_reads(reader, expected):
    assert reader.shape == expected.shape
    assert reader.dtype == expected.dtype.newbyteorder("=")
    for region in regions(expected.shape):
        block = reader.read(region)
        assert type(block) is np.ndarray
        assert block.flags.aligned
        np.testing.assert_array_equal(block, np.asarray(expected[slices(region)], reader.dtype), strict=True)


def cells(shape, steps):
    grid = regular_grid(shape, steps)
    return [cell_region(grid, cell) for cell in touched_cells(grid, whole(shape))]


def fill(writer, values, steps=None):
    """Write an array as a run would, and return how many regions were not yet finished."""
    if steps is None:
        steps = values.shape if writer.grain is None else [step for step, _ in writer.grain]
    writer.begin()
    todo = [region for region in cells(values.shape, steps) if not writer.finished(region)]
    for region in todo:
        writer.write(region, values[(*slices(region), ...)])
    writer.commit()
    return len(todo)


def tree(folder):
    """Return every file under a folder with its bytes, and every folder."""
    return {os.fspath(path): path.is_file() and path.read_bytes() for path in folder.rglob("*")}
