import json
import os
import pickle
import struct
from typing import NamedTuple

import h5py
import numpy as np
import pytest
import zarr

from lazyops_scheduler.errors import DTypeError, StorageError
from lazyops_scheduler.geometry.grids import slices, whole
from lazyops_scheduler.storage import Intent, NewHDF5, NewNpy, NewZarr, open_zarr
from lazyops_scheduler.storage.publish import atomic
from tests.scheduler.storage.support import cells, fill, sample, tree
from tests.systems import needs_links, needs_modes

VALUES, STEPS = sample((10, 7)), (4, 5)


def new_zarr(store, values=VALUES, path=None, options=None, **intent):
    steps = STEPS[: values.ndim]
    return NewZarr(store, values.shape, values.dtype, steps, Intent(**intent), path=path, options=options)


def new_npy(path, values=VALUES, **intent):
    return NewNpy(path, values.shape, values.dtype, Intent(**intent))


def new_hdf5(path, values=VALUES, name="g/a", options=None, **intent):
    return NewHDF5(path, name, values.shape, values.dtype, Intent(**intent), options=options)


def new_packed_hdf5(path, values=VALUES, **intent):
    chunks = tuple(map(min, STEPS, values.shape)) if values.size else True
    return new_hdf5(path, values, options={"compression": "gzip", "chunks": chunks} if values.ndim else None, **intent)


def new_hdf5_packed_by_its_library(path, values=VALUES, **intent):
    return new_hdf5(path, values, options={"compression": "lzf"} if values.ndim else None, **intent)


def load_zarr(path):
    return zarr.open_array(path, mode="r")[...]


def load_hdf5(path):
    with h5py.File(path) as file:
        return file["g/a"][...]


class Kind(NamedTuple):
    new: object
    load: object


@pytest.fixture(
    params=[
        Kind(new_zarr, load_zarr),
        Kind(new_npy, np.load),
        Kind(new_hdf5, load_hdf5),
        Kind(new_packed_hdf5, load_hdf5),
        Kind(new_hdf5_packed_by_its_library, load_hdf5),
    ],
    ids=lambda kind: kind.new.__name__,
)
def kind(request):
    return request.param


def start(writer, count=2, values=VALUES):
    writer.begin()
    for region in cells(values.shape, STEPS)[:count]:
        pickle.loads(pickle.dumps(writer)).write(region, values[slices(region)])
    return writer


@pytest.mark.parametrize(("shape", "dtype"), [((), "f8"), ((0, 3), "i4"), ((9,), "?"), ((10, 7), "c8"), ((5, 9), "f2")])
def test_result_is_published_and_nothing_else_stays(tmp_path, kind, shape, dtype):
    values, target = sample(shape, dtype), tmp_path / "new folder" / "résultat"
    writer = kind.new(target, values)
    assert not tree(tmp_path)
    fill(writer, values, STEPS[: len(shape)])
    np.testing.assert_array_equal(kind.load(target), values, strict=True)
    assert os.listdir(target.parent) == ["résultat"]


def test_failed_write_leaves_what_was_there(tmp_path, kind):
    writer = start(kind.new(tmp_path / "deep/a"))
    assert not (tmp_path / "deep/a").exists()
    writer.abort()
    assert not tree(tmp_path)
    fill(kind.new(tmp_path / "a"), -VALUES)
    before = tree(tmp_path)
    writer = start(kind.new(tmp_path / "a", overwrite=True))
    np.testing.assert_array_equal(kind.load(tmp_path / "a"), -VALUES)
    writer.abort()
    assert tree(tmp_path) == before


@needs_links
def test_overwrite_must_be_asked_for_and_keeps_links_and_permissions(tmp_path, kind):
    fill(kind.new(tmp_path / "a"), -VALUES)
    (tmp_path / "a").chmod(0o700)
    (tmp_path / "link").symlink_to(tmp_path / "a")
    with pytest.raises(StorageError, match="overwrite=True"):
        kind.new(tmp_path / "a")
    fill(kind.new(tmp_path / "link", overwrite=True), VALUES)
    np.testing.assert_array_equal(kind.load(tmp_path / "a"), VALUES)
    assert (tmp_path / "a").stat().st_mode & 0o777 == 0o700
    assert sorted(os.listdir(tmp_path)) == ["a", "link"]


def everything_in(path):
    return [path, *path.rglob("*")]


def test_new_array_is_on_the_disk_before_it_has_its_name(tmp_path, kind, monkeypatch):
    target, flushed = tmp_path / "deep/a", {}
    monkeypatch.setattr(os, "fsync", lambda file: flushed.update({os.fstat(file).st_ino: target.exists()}))
    fill(kind.new(target), VALUES)
    expected = {path.stat().st_ino: False for path in everything_in(target)}
    expected |= {tmp_path.stat().st_ino: True, target.parent.stat().st_ino: True}
    if os.name == "nt":  # It opens no folder.
        expected = {path.stat().st_ino: False for path in everything_in(target) if path.is_file()}
    assert flushed == expected


def make_private(target, owner, group, mode):
    for path in everything_in(target):
        os.chown(path, owner, group)
        path.chmod(mode | (mode & 0o444) >> 2 if path.is_dir() else mode)


def access_to(target):
    return {(status.st_uid, status.st_gid, status.st_mode) for status in map(os.stat, everything_in(target))}


@pytest.mark.parametrize("mode", [0o600, 0o640])
@needs_modes
def test_replacement_and_its_draft_are_as_private_as_the_original(tmp_path, kind, mode):
    target = tmp_path / "a"
    fill(kind.new(target), -VALUES)
    owner, group = (1234, 5678) if os.geteuid() == 0 else (-1, max([os.getegid(), *os.getgroups()]))
    make_private(target, owner, group, mode)
    before, writer = access_to(target), start(kind.new(target, overwrite=True), count=None)
    draft = (tmp_path / f".a{atomic.SUFFIX}").stat()
    assert draft.st_gid == group and not draft.st_mode & (0o077 if mode == 0o600 else 0o007)
    writer.commit()
    assert access_to(target) == before


@pytest.mark.skipif(os.name == "nt" or os.geteuid() != 0, reason="only root can make a file of a foreign group")
def test_group_that_cannot_be_kept_passes_on_no_rights(tmp_path, kind, monkeypatch):
    def refuse(*_):
        raise PermissionError

    fill(kind.new(tmp_path / "a"), -VALUES)
    make_private(tmp_path / "a", -1, 5678, 0o660)
    monkeypatch.setattr(os, "chown", refuse)
    writer = start(kind.new(tmp_path / "a", overwrite=True), count=None)
    assert not (tmp_path / f".a{atomic.SUFFIX}").stat().st_mode & 0o077
    writer.commit()
    assert not any(mode & 0o077 for _, _, mode in access_to(tmp_path / "a"))


def test_access_control_list_is_kept(tmp_path):
    # Version 2, then (tag, permissions, id) for the owner, one other user, the group, the mask and the rest.
    entries = [(1, 6, -1), (2, 4, 1234), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    rules = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    fill(new_npy(tmp_path / "a"), -VALUES)
    try:
        os.setxattr(tmp_path / "a", "system.posix_acl_access", rules)
    except (AttributeError, OSError):
        pytest.skip("the file system has no access control lists")
    writer = start(new_npy(tmp_path / "a", overwrite=True), count=None)
    assert not (tmp_path / f".a{atomic.SUFFIX}").stat().st_mode & 0o077
    writer.commit()
    assert os.getxattr(tmp_path / "a", "system.posix_acl_access") == rules


def test_overwrite_spares_all_that_is_not_an_array(tmp_path, kind):
    (tmp_path / "folder").mkdir()
    zarr.open_group(tmp_path / "group")
    zarr.create_array(tmp_path / "array with notes", data=VALUES)
    for name in "notes.txt", "folder/0", "array with notes/notes.txt":
        (tmp_path / name).write_text("precious")
    before = tree(tmp_path)
    for name in [*os.listdir(tmp_path), "notes.txt/a"]:
        with pytest.raises(StorageError):
            kind.new(tmp_path / name, overwrite=True)
    assert tree(tmp_path) == before


def test_what_appears_during_the_run_is_not_replaced(tmp_path, kind):
    writer = start(kind.new(tmp_path / "a", overwrite=True), count=None)
    (tmp_path / "a").write_text("precious")
    with pytest.raises(StorageError):
        writer.commit()
    writer.abort()
    assert tree(tmp_path) == {str(tmp_path / "a"): b"precious"}


def test_second_writer_is_refused_and_harms_nothing(tmp_path, kind):
    first = start(kind.new(tmp_path / "a"), count=None)
    with pytest.raises(StorageError, match="under way"):
        kind.new(tmp_path / "a").begin()
    first.commit()
    np.testing.assert_array_equal(kind.load(tmp_path / "a"), VALUES)


def test_resume_skips_finished_regions(tmp_path, kind):
    start(kind.new(tmp_path / "a", resume=True, digest="x")).abort()
    assert fill(kind.new(tmp_path / "a", resume=True, digest="x"), VALUES, STEPS) == 4
    np.testing.assert_array_equal(kind.load(tmp_path / "a"), VALUES)
    assert os.listdir(tmp_path) == ["a"]


@pytest.mark.parametrize("lost", ["the boot", "the state"])
def test_work_from_before_a_power_cut_is_done_again(tmp_path, kind, lost):
    start(kind.new(tmp_path / "a", resume=True, digest="x")).abort()
    (path,) = tmp_path.glob(".*/state.json")
    state = json.loads(path.read_text())
    state["boot"] |= {"id": "an earlier one", "time": 0}
    path.write_text(json.dumps(state) if lost == "the boot" else "")
    for file in path.parent.glob("data-*/**/*"):
        if file.is_file() and not file.name.startswith("done-"):
            file.write_bytes(bytes(file.stat().st_size))
    assert fill(kind.new(tmp_path / "a", resume=True, digest="x"), VALUES, STEPS) == 6
    np.testing.assert_array_equal(kind.load(tmp_path / "a"), VALUES)


def test_packed_chunk_that_a_kill_cut_short_is_not_published(tmp_path):
    writer = start(new_packed_hdf5(tmp_path / "a", resume=True, digest="x"), count=None)
    (log,) = tmp_path.glob(".*/data-*/chunks-*")
    log.write_bytes(log.read_bytes()[:-1])
    with pytest.raises(StorageError, match="5 of its 6 chunks"):
        writer.commit()
    writer.abort()


def test_resume_follows_a_plan_with_other_cuts(tmp_path, kind):
    start(kind.new(tmp_path / "a", resume=True, digest="x"), count=3).abort()
    assert fill(kind.new(tmp_path / "a", resume=True, digest="x"), VALUES, (4, 7)) == 2
    np.testing.assert_array_equal(kind.load(tmp_path / "a"), VALUES)


def test_resume_refuses_other_values_and_other_formats(tmp_path, kind):
    start(kind.new(tmp_path / "a", resume=True, digest="x")).abort()
    with pytest.raises(StorageError, match="have changed"):
        kind.new(tmp_path / "a", resume=True, digest="y")
    with pytest.raises(StorageError, match="nothing tells"):
        kind.new(tmp_path / "a", resume=True)
    state = tmp_path / ".a.lazyops-partial/state.json"
    state.write_text(json.dumps({**json.loads(state.read_text()), "version": 2}))
    with pytest.raises(StorageError, match="format 2"):
        kind.new(tmp_path / "a", resume=True, digest="x")
    assert fill(kind.new(tmp_path / "a", digest="y"), -VALUES, STEPS) == 6
    np.testing.assert_array_equal(kind.load(tmp_path / "a"), -VALUES)


def test_task_that_outlives_its_run_leaves_nothing(tmp_path, kind):
    writer = start(kind.new(tmp_path / "a"))
    writer.abort()
    with pytest.raises(StorageError):
        writer.write(whole(VALUES.shape), VALUES)
    assert not tree(tmp_path)


def test_objects_are_never_pickled(tmp_path, kind):
    with pytest.raises(DTypeError):
        kind.new(tmp_path / "a", np.empty((2, 2), object))


@pytest.mark.parametrize("steps", [(700, 3), (1, 600), (333, 500)])
def test_npy_takes_regions_of_any_form(tmp_path, steps):
    values = sample((700, 600))
    fill(new_npy(tmp_path / "a.npy", values), np.asfortranarray(values), steps)
    np.testing.assert_array_equal(np.load(tmp_path / "a.npy"), values)


def test_zarr_with_a_chunk_missing_is_not_published(tmp_path):
    with pytest.raises(StorageError, match="5 of its 6 chunks"):
        start(new_zarr(tmp_path / "a"), count=5).commit()
    assert not (tmp_path / "a").exists()


def test_zarr_written_by_default_notices_a_flipped_bit(tmp_path):
    fill(new_zarr(tmp_path / "a"), VALUES)
    stored = bytearray((tmp_path / "a/c/0/0").read_bytes())
    stored[60] ^= 1
    (tmp_path / "a/c/0/0").write_bytes(stored)
    with pytest.raises(StorageError, match=r"c[/\\]0[/\\]0: "):
        open_zarr(tmp_path / "a").read(whole(VALUES.shape))


def test_old_zarr_comes_back_when_the_second_of_two_renames_fails(tmp_path, monkeypatch):
    fill(new_zarr(tmp_path / "a"), -VALUES)
    rename = os.rename

    def rename_nothing_in(source, target):
        if target == str(tmp_path / "a"):
            raise OSError("interrupted")
        rename(source, target)

    monkeypatch.setattr(atomic, "_exchange", lambda *_: False)
    writer = start(new_zarr(tmp_path / "a", overwrite=True), count=None)
    with monkeypatch.context() as patch, pytest.raises(StorageError):
        patch.setattr(os, "rename", rename_nothing_in)
        writer.commit()
    with pytest.raises(StorageError, match="old array is whole"):
        open_zarr(tmp_path / "a")
    with pytest.raises(StorageError, match="already exists"):
        new_zarr(tmp_path / "a")
    writer.abort()
    np.testing.assert_array_equal(load_zarr(tmp_path / "a"), -VALUES)
    fill(new_zarr(tmp_path / "a", overwrite=True), VALUES)
    np.testing.assert_array_equal(load_zarr(tmp_path / "a"), VALUES)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_array_in_a_group_takes_its_format_and_updates_its_consolidated_metadata(tmp_path, zarr_format):
    zarr.open_group(tmp_path, zarr_format=zarr_format).create_array("a", data=sample(3))
    zarr.consolidate_metadata(tmp_path)
    fill(new_zarr(tmp_path / "a", overwrite=True), VALUES)
    fill(new_zarr(tmp_path, path="deep/er/b"), -VALUES)
    group = zarr.open_consolidated(tmp_path)
    np.testing.assert_array_equal(group["a"][...], VALUES)
    np.testing.assert_array_equal(group["deep/er/b"][...], -VALUES)
    with pytest.raises(StorageError, match="nothing can be written inside"):
        new_zarr(tmp_path, path="a/b")


def test_hdf5_keeps_the_rest_of_its_file(tmp_path):
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["a"] = sample(3)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["g/b"], file.attrs["title"] = sample(5), "kept"
        file["away"] = h5py.ExternalLink(tmp_path / "other.h5", "/")
        with pytest.raises(StorageError, match="open for writing"):
            new_hdf5(tmp_path / "a.h5")
    for name, message in ("g", "not a dataset"), ("g/b/c", "not a group"), ("away/a", "another file"):
        with pytest.raises(StorageError, match=message):
            new_hdf5(tmp_path / "a.h5", name=name, overwrite=True)
    fill(new_hdf5(tmp_path / "a.h5"), VALUES)
    with h5py.File(tmp_path / "a.h5") as file:
        assert file.attrs["title"] == "kept"
        np.testing.assert_array_equal(file["g/b"], sample(5))
        np.testing.assert_array_equal(file["g/a"], VALUES)
