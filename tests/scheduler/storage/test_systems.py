"""What differs on Windows and macOS. Their habits are imitated where that can be done, and .ci/windows has the rest."""

import http.server
import ntpath
import os
import struct
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import h5py
import numpy as np
import psutil
import pytest
import zarr

import lazyops as xp
from lazyops_scheduler.errors import StorageError
from lazyops_scheduler.geometry.grids import slices
from lazyops_scheduler.runtime import backends
from lazyops_scheduler.storage import Intent, NewNpy, paths, sharing
from lazyops_scheduler.storage.chunks import open_files, raw, whole_files
from lazyops_scheduler.storage.chunks.versions import file_version, settled_version
from lazyops_scheduler.storage.publish import access_lists, atomic, new_file
from tests.scheduler.storage.support import cells, sample, tree
from tests.systems import only_on_windows

VALUES = sample((6, 4))
WRITERS = {
    "zarr": xp.to_zarr,
    "npy": xp.to_npy,
    "hdf5": partial(xp.to_hdf5, name="a", compression="gzip"),
}


def test_memory_is_that_of_the_machine(monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=3 * 2**40))
    monkeypatch.setattr(backends, "cgroup_limits", lambda root: ())
    assert backends.usable_memory() == 3 * 2**40


@pytest.mark.parametrize(
    ("url", "path"),
    [
        ("file:///C:/a%20b/c", r"C:\a b\c"),
        ("file://localhost/C:/a", r"C:\a"),
        ("file:/C:/a", r"C:\a"),
        (r"file://C:\a", r"C:\a"),
        ("file://server/share/a", r"\\server\share\a"),
        ("file://///server/share/a", r"\\server\share\a"),
    ],
)
def test_file_urls_of_windows(url, path, monkeypatch):
    monkeypatch.setattr(paths, "os", SimpleNamespace(**vars(os) | {"path": ntpath}))
    assert paths.local_path(url) == path


def test_file_url_of_this_system(tmp_path):
    xp.to_npy(VALUES, (tmp_path / "é #1").as_uri())
    np.testing.assert_array_equal(np.load(tmp_path / "é #1"), VALUES)


@only_on_windows
@pytest.mark.parametrize("dtype", ["f8", "U32"])  # zarr-python handles the second.
def test_long_paths_of_windows(tmp_path, dtype):
    """Only the draft passes 259 characters, since Wine's realpath takes no more."""
    target, values = "\\\\?\\" + str(tmp_path / "a").ljust(230, "a"), VALUES.astype(dtype)
    xp.to_zarr(values, target, chunks=3)
    xp.to_zarr(xp.from_zarr(target)[::-1], target, chunks=3, overwrite=True)
    xp.to_zarr(values[:1], target, region=slice(0, 1))
    np.testing.assert_array_equal(xp.from_zarr(target).compute(), values[[0, 4, 3, 2, 1, 0]])


@pytest.mark.parametrize("name", WRITERS)
def test_draft_adds_little_to_a_path(tmp_path, name, monkeypatch):
    seen, replace, publish = [], os.replace, atomic.Draft.publish
    monkeypatch.setattr(os, "replace", lambda *both: seen.append(both[0]) or replace(*both))
    monkeypatch.setattr(atomic.Draft, "publish", lambda *a, **k: seen.extend(tree(tmp_path)) or publish(*a, **k))
    WRITERS[name](xp.from_array(VALUES, chunks=3), tmp_path / "a")
    final = tmp_path / "a/c/0/0" if name == "zarr" else tmp_path / "a"
    assert 30 < max(map(len, seen)) - len(str(final)) <= (48 if name == "zarr" else 57)


def test_displaced_array_with_a_long_name_is_found(tmp_path):
    target = str(tmp_path / ("é" * 101))
    os.makedirs(displaced := os.path.join(atomic.Draft(target, None, False).folder, "displaced"))
    assert atomic.displaced_copy(target) == displaced


def test_write_of_another_process_is_refused_until_that_is_killed(tmp_path):
    program = "import sys, lazyops_scheduler.storage.publish.atomic as a; (d := a.Draft(sys.argv[1], None, False))"
    command = [sys.executable, "-c", f"{program}.open(); print(flush=True); input()", tmp_path / "a"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        assert other.stdout.readline()
        with pytest.raises(StorageError, match="under way"):
            xp.to_npy(VALUES, tmp_path / "a")
        other.kill()
    xp.to_npy(VALUES, tmp_path / "a")
    assert os.listdir(tmp_path) == ["a"]


def test_columns_are_written_in_few_calls_without_fallocate(tmp_path, monkeypatch):
    values, writes, write = sample((20_000, 64)), [], raw.write_all
    monkeypatch.delattr(os, "posix_fallocate", raising=False)
    monkeypatch.setattr(raw, "write_all", lambda *arguments: writes.append(write(*arguments)))
    writer = NewNpy(tmp_path / "a", values.shape, values.dtype, Intent())
    writer.begin()
    regions = [*cells((19_999, 64), (19_999, 8)), (range(19_999, 20_000), range(64))]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda region: writer.write(region, values[slices(region)]), regions))
    writer.commit()
    np.testing.assert_array_equal(np.load(tmp_path / "a"), values)
    assert len(writes) < 100


@pytest.mark.parametrize(("name", "count"), [("npy", 500_000), ("hdf5", 1_500_000)])
def test_values_are_remembered_where_dates_do_not_vouch_for_a_file(tmp_path, name, count, monkeypatch):
    """The checksums of a small .npy file cost little, and so do those of a compressed file beside decoding it."""
    monkeypatch.setattr(whole_files, "file_system_of", lambda path: "unknown")
    WRITERS[name](np.ones(count), path := tmp_path / "a")
    mean = xp.mean(xp.from_npy(path) if name == "npy" else xp.from_hdf5(path, "a"))
    assert float(mean) == 1
    assert xp.explain(mean * 2).recalled == 1
    if name == "npy":
        np.load(path, mmap_mode="r+")[-1] = count + 1
    else:
        with h5py.File(path, "r+") as file:
            file["a"][-1] = count + 1
    assert float(mean * 2) == 4


def test_file_has_one_version_by_name_and_when_open(tmp_path):
    (path := tmp_path / "a").write_text("old")
    os.utime(path, (5, 5))
    with open(path) as file:
        assert (version := file_version(str(path))) == settled_version(os.fstat(file.fileno()))
    path.write_text("new")
    os.utime(path, (5, 5))
    assert file_version(str(path)).tag != version.tag


def test_open_files_are_told_from_closed_ones(tmp_path):
    def seen():
        return open_files.may_be_open(str(path)), open_files.is_held_to_read(str(path))

    (path := tmp_path.resolve() / "a").touch()
    assert seen() == (False, False)
    with open(path):
        assert seen() == (True, True)
        with open(path, "a"):
            assert seen() == (True, False)


def test_file_in_use_is_waited_for_but_not_for_ever(monkeypatch):
    def in_use(attempts):
        if next(attempts, None):
            raise PermissionError
        return "done"

    monkeypatch.setattr(sharing, "PAUSES", (0, 0))
    assert sharing.patiently(in_use, iter([1, 1])) == "done"
    with pytest.raises(PermissionError):
        sharing.patiently(in_use, iter([1, 1, 1]))


@only_on_windows
def test_chunk_is_replaced_once_its_reader_is_done(tmp_path):
    target = zarr.create_array(tmp_path, data=np.ones(4), chunks=(4,))
    threading.Timer(1, open(tmp_path / "c/0").close).start()  # noqa: SIM115
    xp.to_zarr(xp.full(2, 2.0), tmp_path, region=slice(0, 2))
    np.testing.assert_array_equal(target[...], [2, 2, 1, 1])
    assert os.listdir(tmp_path / "c") == ["0"]


@only_on_windows
def test_target_that_stays_open_is_refused_before_any_work(tmp_path, monkeypatch):
    monkeypatch.setattr(sharing, "PAUSES", ())
    monkeypatch.setattr(new_file.NewFile, "write", None)
    np.save(tmp_path / "a.npy", VALUES)
    with pytest.raises(StorageError, match="Close it"):
        xp.to_npy(xp.from_array(np.load(tmp_path / "a.npy", mmap_mode="r")) + 1, tmp_path / "a.npy", overwrite=True)
    assert os.listdir(tmp_path) == ["a.npy"]


def descriptor_of(*entries, control=0):
    """Return a security descriptor of Windows, each of whose entries has some flags and gives a SID all rights."""
    body = b"".join(struct.pack("<BBHI", 0, flags, 8 + len(sid), 0x1F01FF) + sid for flags, sid in entries)
    return struct.pack("<BxH12xIBxHH2x", 1, 0x8004 | control, 20, 2, 8 + len(body), len(entries)) + body


SYSTEM, ADMINISTRATORS = bytes.fromhex("010100000000000512000000"), bytes.fromhex("01020000000000052000000020020000")


def test_lists_of_windows_that_are_only_inherited():
    assert access_lists.is_inherited(descriptor_of((0x10, ADMINISTRATORS), (0x13, SYSTEM)))
    assert not access_lists.is_inherited(descriptor_of((0x10, ADMINISTRATORS), (0, SYSTEM)))
    assert not access_lists.is_inherited(descriptor_of(control=0x1000))


@only_on_windows
@pytest.mark.parametrize("name", ["zarr", "npy"])
def test_replacement_has_the_list_that_its_original_was_given(tmp_path, name):
    WRITERS[name](VALUES, target := tmp_path / "a")
    usual, private = access_lists.lists_of(str(target)), descriptor_of((0, ADMINISTRATORS), control=0x1000)
    access_lists.replace_lists(str(target), usual, {access_lists.WINDOWS_ACL: private})
    given = access_lists.lists_of(str(target))
    WRITERS[name](-VALUES, target, overwrite=True)
    assert usual != given == access_lists.lists_of(str(target))


class SlowFiles(http.server.SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        time.sleep(0.2 * ("/c/" in self.path))  # So that each request in flight takes a connection.
        super().do_GET()

    def log_message(self, *_):
        pass


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 512


@pytest.mark.skipif(os.name == "nt", reason="Windows has no limit on sockets")
@pytest.mark.parametrize("hard", ["256", "resource.getrlimit(resource.RLIMIT_NOFILE)[1]"])
def test_web_sources_fit_the_open_files_of_macos(tmp_path, hard):
    zarr.create_array(tmp_path / "a", data=np.ones(150), chunks=(1,))
    program = f"""
import resource, sys, lazyops as xp
resource.setrlimit(resource.RLIMIT_NOFILE, (256, {hard}))
sources = [xp.from_zarr(f"{{sys.argv[1]}}?copy={{copy}}") for copy in range(3)]
assert all(x.compute().sum() == 150 for x in sources)
files = [open(sys.executable) for _ in range(100)]
"""
    with Server(("127.0.0.1", 0), partial(SlowFiles, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/a"
        done = subprocess.run([sys.executable, "-c", program, url], capture_output=True, text=True)
        server.shutdown()
    assert done.returncode == 0, done.stderr
