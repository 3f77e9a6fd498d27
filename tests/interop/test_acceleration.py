"""Programs run unedited. Each has a process of its own, since `accelerate` lasts."""

import subprocess
import sys
import textwrap

import pytest

SCRIPT = """
    import sys
    from dask.array import ones
    import dask.array as da
    import numpy as np
    import xarray as xr

    made = [ones(3), da.arange(3), da.from_array(np.ones(3)), da.random.random(3), xr.DataArray([1]).chunk().data]
    print(*{type(x).__module__.split(".")[0] for x in made}, __name__, *sys.argv[1:])
"""


def run(folder, files, *arguments):
    for name, text in files.items():
        (folder / name).write_text(textwrap.dedent(text))
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.mark.parametrize("program", [["job.py"], ["-m", "job"]])
def test_command_line_runs_a_program_with_its_arguments(tmp_path, program):
    done = run(tmp_path, {"job.py": SCRIPT}, "-m", "lazyops", "--fallbacks", *program, "-m", "--out")
    assert done.stdout.split() == ["lazyops", "__main__", "-m", "--out"]
    assert "job.py:8: 1 × dask.array.random" in done.stderr


def test_names_that_were_imported_before_follow_and_answers_stay(tmp_path):
    script = """
        import dask, numpy as np, pytest
        from dask.array import Array, from_delayed, random, squeeze, zeros
        import lazyops, lazyops.da

        def draw():
            return random.default_rng(3).normal(size=6, chunks=2)

        assert type(zeros(3)) is Array
        seeded = draw().compute()
        lazyops.load_ipython_extension(None)
        assert type(zeros(3)) is type(draw()) is lazyops.da.Array
        assert ((draw() + 0).compute() == seeded).all()
        assert type(squeeze(np.ones((1, 3)))) is np.ndarray
        part = dask.delayed(np.ones)(2)
        assert from_delayed(part, (2,), float).sum().compute() == 2
        assert type(lazyops.from_delayed(part, (2,), float)) is lazyops.Array
        by_hand = Array({("a", 0): np.ones(2)}, "a", ((2,),), float)
        assert type(by_hand.cumsum(0)) is Array
        with dask.config.set({"array.chunk-size": "800B"}):
            assert zeros((20, 20)).chunks == ((10, 10), (10, 10))
        assert zeros(4, chunks=2).map_blocks(lambda block: block[:1]).compute().tolist() == [0, 0]
        odd = zeros(4, chunks=2).map_blocks(lambda block: block[:1] + 1)
        assert (odd + odd).sum().compute() == 4 and np.asarray(-odd).tolist() == [-1, -1]
        import xarray as xr
        halves = (zeros(2, chunks=1, dtype=int) + 1).map_blocks(lambda block: block / 2, dtype=int)
        assert dask.compute({"a": halves.max()}, zeros(2).sum(), 3) == ({"a": 0.5}, 0, 3)
        assert dask.persist(halves)[0].compute().tolist() == xr.DataArray(halves).compute().values.tolist() == [0.5] * 2
        with pytest.raises(ValueError, match="broadcast"):
            zeros(3) + zeros(4)
    """
    run(tmp_path, {"job.py": script}, "job.py")


def test_counting_what_delayed_calls_make_calls_each_once(tmp_path):
    script = """
        import dask, dask.array as da, numpy as np
        calls = []
        labels = dask.delayed(lambda n: calls.append(n) or np.arange(n))
        x = da.concatenate([da.from_delayed(labels(n), (n,), int) for n in (2, 3)])
        assert (da.bincount(x.astype("i4"), minlength=4) + 1).compute().tolist() == [3, 3, 2, 1]
        assert sorted(calls) == [2, 3]
    """
    run(tmp_path, {"job.py": script}, "-m", "lazyops", "job.py")


def test_a_block_function_sees_all_of_a_table_of_one_chunk(tmp_path):
    script = """
        import dask, dask.array as da, numpy as np
        keys = da.from_array(np.array([1, 0, 3, 2]), 2)
        for length in 4, np.nan:
            table = da.from_delayed(dask.delayed(np.arange)(10, 14), (length,), int)
            found = da.map_blocks(np.take, table, keys, chunks=keys.chunks, dtype=int)
            assert found.compute().tolist() == [11, 10, 13, 12]
        assert da.map_blocks(lambda a, b, block_id: a + b + block_id[0], keys, keys, dtype=int).sum().compute() == 14
    """
    run(tmp_path, {"job.py": script}, "-m", "lazyops", "job.py")


def test_pytest_plugin_is_off_unless_asked_for(tmp_path):
    files = {"test_job.py": "import dask.array\ndef test(): print('made by', type(dask.array.ones(3)).__module__)"}
    assert "made by lazyops" in run(tmp_path, files, "-m", "pytest", "-s", "-p", "lazyops").stdout
    assert "made by dask" in run(tmp_path, files, "-m", "pytest", "-s").stdout


@pytest.mark.parametrize("early", [True, False])
def test_workers_are_accelerated(tmp_path, early):
    script = f"""
        import dask.array, distributed, lazyops

        if __name__ == "__main__":
            if {early}:
                lazyops.accelerate()
            with distributed.Client(n_workers=1, threads_per_worker=1, dashboard_address=None) as client:
                lazyops.accelerate()
                print(client.submit(lambda: type(dask.array.ones(3)).__module__).result())
    """
    assert run(tmp_path, {"job.py": script}, "job.py").stdout.startswith("lazyops")


def test_a_tight_budget_cuts_automatic_chunks_and_refuses_only_on_request(tmp_path):
    script = """
        import warnings
        import dask, dask.array as da, numpy as np, pytest, xarray as xr
        import lazyops

        dask.config.set({"lazyops.memory": "24MB"})
        shape = (2000, 2000)
        with warnings.catch_warnings(action="error", category=RuntimeWarning):
            assert da.ones(shape).map_blocks(lambda block: np.sqrt(block)).sum().compute() == 4_000_000
            xr.DataArray(np.ones(shape), name="a").chunk("auto").to_zarr("a.zarr")
            opened = xr.open_zarr("a.zarr", chunks="auto").a.data
            assert opened.map_blocks(lambda block: np.sqrt(block)).max().compute() == 1
        assert da.ones(shape, chunks="16MB").npartitions <= 4

        x = da.ones(shape, chunks=-1).map_blocks(lambda block: np.sqrt(block))
        for total in (
            lambda: x.sum().compute(),
            lambda: x.persist().sum().compute(),
            lambda: x[x > 0].compute().sum(),
            lambda: dask.compute(x)[0].sum(),
            lambda: x.to_delayed().item().sum().compute(),
        ):
            with pytest.warns(RuntimeWarning, match="raised this run's memory budget"):
                assert total() == 4_000_000
        for run in (lambda: x.compute(memory="10MB"), lambda: dask.compute(x, memory="10MB")):
            pytest.raises(lazyops.MemoryBudgetError, run)
        with dask.config.set({"lazyops.strict-memory": True}):
            pytest.raises(lazyops.MemoryBudgetError, x.compute)
        pytest.raises(lazyops.MemoryBudgetError, da.ones((10**7, 10**7), chunks=10**6).compute)
    """
    run(tmp_path, {"job.py": script}, "-m", "lazyops", "job.py")


def test_a_client_waits_for_persisted_arrays(tmp_path):
    script = """
        import dask.array as da, distributed, xarray as xr

        with distributed.Client(processes=False, threads_per_worker=1, dashboard_address=None) as client:
            x = (da.arange(6, chunks=2) + 1).persist()
            done = distributed.wait(x).done
            assert done and done == distributed.wait(xr.DataArray(x * 2)).done == set(distributed.futures_of(x))
            assert client.submit(lambda y: y.sum().compute(), x).result(30) == 21
            assert x.sum().compute() == 21 and x.to_delayed()[2].compute().tolist() == [5, 6]
    """
    run(tmp_path, {"job.py": script}, "-m", "lazyops", "job.py")


def test_chunks_and_identities_are_dask_arrays(tmp_path):
    script = """
        import dask, dask.array as da, numpy as np

        x = da.from_array(np.arange(960.0).reshape(40, 24), (10, 8))
        order = np.random.default_rng(0).permutation(40)
        parts = [[da.from_delayed(dask.delayed(np.ones)((2, 3)), (2, 3), float) + x[0, 0]] * 2] * 3
        table = da.from_delayed(dask.delayed(np.arange)(3.0), (np.nan,), float)
        for y in (
            x[::3], x[None, 31:2:-4, 5], x[order], x[order[:21], ::5], x[..., order[:24] > 9], x[[3], 1:],
            x.reshape(4, 10, 24), x.ravel(), da.take(x, order[:30]),
            np.reshape(x, (40, 2, 12)), x.reshape(960, merge_chunks=False),
            x.rechunk((3, 8)).map_overlap(lambda block: block - block.min(), depth=4, boundary="reflect"),
            da.map_blocks(np.take, table, x.astype(int) % 3, dtype=float, chunks=x.chunks),
            da.block(parts), da.concatenate(parts[0]), da.hstack(parts[0]), da.vstack(parts[0]),
        ):
            print(y.chunks, y.map_blocks(lambda block: block - block.min()).sum().compute())
        for y in (
            x[:], x[:, 0:99], x[...], x[np.arange(40)], x.reshape(40, -1), x.rechunk(x.chunks), x.astype(float),
            x.transpose(0, 1), da.broadcast_to(x, x.shape), da.pad(x, 0), da.concatenate([x]), x.copy(), x * 1,
            da.roll(x, 0, 0), x.T.T, x.rechunk(5),
        ):
            print(y is x)
        x[:][1] = -1
        print(x.sum().compute())
        for counts, edges in (da.histogram(x, 2, (0, 500)), da.histogram(x, [0, 9, 99])):
            print(counts.compute(), isinstance(edges, da.Array), np.asarray(edges))
    """
    theirs = run(tmp_path, {"job.py": script}, "job.py").stdout
    assert run(tmp_path, {}, "-m", "lazyops", "job.py").stdout.splitlines() == theirs.splitlines()
