"""TIFF files, against tifffile."""

import contextlib
import os
import pickle
import struct

import dask.array.image
import numpy as np
import pytest
import tifffile

import lazyops as xp
import lazyops.da as da
from lazyops_scheduler.storage.formats.tiff import images
from tests.scheduler.storage.support import regions, sample

IMAGE = sample((40, 50), "u2")


def assert_same_bits(x, expected):
    got = x.compute()
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype) and got.tobytes() == expected.tobytes()


def write_random(path, random):
    def pick(*choices):
        return choices[random.integers(len(choices))]

    dtype = np.dtype(pick("u1", "i1", "u2", "i2", "u4", "i8", "f2", "f4", "f8", "c8", "?"))
    page, samples = tuple(random.integers(5, 70, 2).tolist()), pick(None, None, "contig", "separate")
    shape = {None: page, "contig": (*page, 3), "separate": (2, *page)}[samples]
    shape = (*pick((), (), (3,), (2, 3), (1, 2)), *shape)
    bits = random.integers(0, 256, (*shape, dtype.itemsize), np.uint8)
    values = bits[..., 0] > 99 if dtype.kind == "b" else bits.view(dtype)[..., 0]
    options = {
        "photometric": "minisblack",
        "planarconfig": samples,
        "compression": pick(None, None, "zlib", "lzw", "zstd", "packbits", "lzma"),
        "byteorder": pick("<", ">"),
        "bigtiff": pick(False, True),
        "metadata": pick({}, None),
        **pick({}, {"rowsperstrip": int(random.integers(1, 30))}, {"tile": (16, 32)}),
    }
    options["predictor"] = bool(options["compression"] and dtype.str[1:] in "u1i1u2i2u4f4f8" and pick(False, True))
    with tifffile.TiffWriter(path, **{name: options.pop(name) for name in ("byteorder", "bigtiff")}) as file:
        for part in values if options["metadata"] is None and len(shape) > 3 else [values]:
            file.write(part, **options)


@pytest.mark.parametrize("seed", range(4))
def test_random_files_read_as_in_tifffile(tmp_path, seed):
    pytest.importorskip("imagecodecs")
    random = np.random.default_rng(seed)
    for number in range(40):
        write_random(path := tmp_path / f"{number}.tif", random)
        x, expected = xp.from_tiff(path), tifffile.imread(path)
        assert_same_bits(x, expected)
        for region in list(regions(x.shape, 2))[1:]:
            key = tuple(slice(span.start, span.stop, span.step) for span in region)
            assert_same_bits(pickle.loads(pickle.dumps(x))[key], expected[key])


@pytest.mark.parametrize("layout", [{"tile": (16, 16)}, {"rowsperstrip": 16}])
@pytest.mark.parametrize("compression", ["jpeg", "png", "webp", "jpeg2000", "lerc"])
def test_codecs_of_images(tmp_path, compression, layout):
    pytest.importorskip("imagecodecs")
    tifffile.imwrite(path := tmp_path / "a.tif", sample((2, 40, 50, 3), "u1"), compression=compression, **layout)
    assert_same_bits(pickle.loads(pickle.dumps(xp.from_tiff(path))), tifffile.imread(path))


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((2, 5, 2, 6, 7), {"imagej": True}),
        ((5, 6, 7), {"truncate": True}),
        ((20, 20, 20), {"volumetric": True, "tile": (16, 16, 16), "compression": "zlib"}),
        ((5, 1, 6, 7, 1), {"compression": "zlib"}),
    ],
)
def test_series_have_their_own_shapes(tmp_path, shape, options):
    tifffile.imwrite(path := tmp_path / "a.tif", values := sample(shape, "u2"), **options)
    assert_same_bits(xp.from_tiff(path, 4), values)
    assert_same_bits(xp.from_tiff([path, path], 4), np.stack([values] * 2))


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("options", [{}, {"metadata": None}, {"imagej": True}, {"ome": True}, {"bigtiff": True}])
def test_a_truncated_stack_is_not_taken_for_a_shorter_one(tmp_path, options, compression):
    values = sample((5, 9, 11), "u2")
    tifffile.imwrite(path := tmp_path / "a.tif", values, compression=compression, **options)
    for size in range(path.stat().st_size - 1, 0, -29):
        os.truncate(path, size)
        with contextlib.suppress(xp.StorageError):
            assert_same_bits(xp.from_tiff(path), values)


@pytest.mark.parametrize("bigtiff", [False, True])
def test_a_stack_cut_at_any_byte_of_a_later_directory_is_refused(tmp_path, bigtiff):
    tifffile.imwrite(path := tmp_path / "a.tif", sample((5, 9, 11), "u2"), compression="zlib", bigtiff=bigtiff)
    with tifffile.TiffFile(path) as file:
        start, stop = file.pages[2].offset, file.pages[2].dataoffsets[0]
    assert stop - start > 100
    for size in reversed(range(start, stop)):
        os.truncate(path, size)
        with pytest.raises(xp.StorageError):
            xp.from_tiff(path)


@pytest.mark.parametrize("kind", ["ome", "overviews"])
def test_levels_on_a_disk_and_in_a_bucket(tmp_path, bucket, s3, link, kind):
    values = sample((2, 5, 64, 96) if kind == "ome" else (64, 96), "u2")
    options = {"tile": (16, 16), "compression": "zlib", "photometric": "minisblack"}
    with tifffile.TiffWriter(path := tmp_path / "a.tif", ome=kind == "ome") as file:
        file.write(values, **options, **({"subifds": 1} if kind == "ome" else {"metadata": None}))
        file.write(values[..., ::2, ::2], **options, subfiletype=1, metadata=None)
    for name in "a9.tif", "a10.tif":
        s3.put_file(path, f"{bucket}/{name}")
    for level, expected in enumerate([values, values[..., ::2, ::2]]):
        assert_same_bits(xp.from_tiff(path, level=level), expected)
        stack = xp.from_tiff(f"{bucket}/a*.tif", level=level, storage_options=link.options)
        assert_same_bits(stack, np.stack([expected] * 2))
    x = xp.from_tiff(f"{bucket}/a9.tif", storage_options=link.options)
    link.reset()
    assert_same_bits(x[..., :16, :16][(0,) * (x.ndim - 2)], values[..., :16, :16][(0,) * (x.ndim - 2)])
    assert len([request for request in link.requests if request.method == "GET"]) == 1
    with pytest.raises(xp.StorageError, match="no level 2"):
        xp.from_tiff(path, level=2)


def test_a_member_of_a_set_of_ome_files_gives_its_own_pages(tmp_path):
    planes = "".join(
        f'<TiffData FirstZ="{z}" IFD="0" PlaneCount="1"><UUID FileName="z{z}.ome.tif">urn:uuid:{z}</UUID></TiffData>'
        for z in range(2)
    )
    sizes = 'SizeX="50" SizeY="40" SizeZ="2" SizeC="1" SizeT="1" DimensionOrder="XYZCT" Type="uint16"'
    for z in range(2):
        image = f'<Image ID="Image:0"><Pixels ID="Pixels:0" {sizes}>{planes}</Pixels></Image>'
        description = f'<?xml version="1.0"?><OME UUID="urn:uuid:{z}">{image}</OME>'
        tifffile.imwrite(tmp_path / f"z{z}.ome.tif", IMAGE + z, description=description, metadata=None, ome=False)
    assert_same_bits(xp.from_tiff(tmp_path / "z*.ome.tif"), tifffile.imread(tmp_path / "z0.ome.tif"))


def test_a_file_url_may_be_a_pattern(tmp_path):
    for z in range(2):
        tifffile.imwrite(tmp_path / f"é {z}.tif", IMAGE + z)
    assert_same_bits(xp.from_tiff(f"{tmp_path.as_uri()}/%C3%A9%20*.tif"), np.stack([IMAGE, IMAGE + 1]))


def test_a_tile_that_was_never_written_is_nodata(tmp_path):
    tiles = iter([IMAGE[:16, :16], None])
    nodata = [(42113, "s", 0, "9", True)]
    tifffile.imwrite(tmp_path / "a.tif", tiles, shape=(16, 32), dtype="u2", tile=(16, 16), extratags=nodata)
    assert_same_bits(xp.from_tiff(tmp_path / "a.tif"), np.hstack([IMAGE[:16, :16], np.full((16, 16), 9, "u2")]))


def test_a_stack_reads_one_header_now_and_each_other_once(tmp_path, monkeypatch):
    for z in range(12):
        layout = [{}, {"compression": "zlib", "tile": (16, 16)}, {"byteorder": ">"}][z % 3]
        tifffile.imwrite(tmp_path / f"z{z}.tif", IMAGE + z, **layout)
    opened, describe = [], images._describe
    monkeypatch.setattr(images, "_describe", lambda *args: opened.append(args) or describe(*args))
    x, descriptors = xp.from_tiff(tmp_path / "z*.tif"), len(os.listdir("/dev/fd"))
    assert len(opened) == 1
    for key in np.s_[:], np.s_[::2, 3:30]:
        assert_same_bits(x[key], np.stack([IMAGE + z for z in range(12)])[key])
    assert len(opened) == 12 and len(os.listdir("/dev/fd")) <= descriptors


def test_a_stack_refuses_a_file_that_is_unlike_missing_or_changed(tmp_path):
    paths = [tmp_path / name for name in ("a.tif", "b.tif", "c.tif")]
    tifffile.imwrite(paths[0], IMAGE)
    tifffile.imwrite(paths[1], IMAGE.astype("i2"))
    with pytest.raises(xp.StorageError, match=r"c\.tif"):
        xp.from_tiff(paths)
    with pytest.raises(xp.StorageError, match=r"b\.tif of shape \(40, 50\) and dtype int16"):
        xp.from_tiff(paths[:2]).compute()
    with pytest.raises(xp.StorageError, match="no file matches"):
        xp.from_tiff(tmp_path / "*.png")

    def meddle(block):
        tifffile.imwrite(paths[0], IMAGE + 1)
        return block

    with pytest.raises(xp.StorageError, match="during the run"):
        xp.map_blocks(meddle, xp.from_tiff(paths[:1]), dtype="u2").compute()


@pytest.mark.parametrize("compression", ["zlib", "lzw", "packbits", "zstd"])
def test_a_strip_that_is_cut_short_is_named(tmp_path, compression):
    pytest.importorskip("imagecodecs")
    tifffile.imwrite(path := tmp_path / "a.tif", IMAGE, compression=compression, rowsperstrip=16)
    with tifffile.TiffFile(path, mode="r+") as file:
        first, second, third = (counts := file.pages[0].tags["StripByteCounts"]).value
        counts.overwrite((first, second // 2, third))
    with pytest.raises(xp.StorageError, match=r"chunk \[16:32, 0:50\] of .*a\.tif"):
        xp.from_tiff(path).compute()
    assert_same_bits(xp.from_tiff(path)[32:], IMAGE[32:])


@pytest.mark.parametrize("layout", [{}, {"compression": "zlib"}, {"tile": (16, 16)}])
@pytest.mark.parametrize("tag", ["ImageWidth", "ImageLength"])
def test_an_absurd_header_is_refused_at_once(tmp_path, tag, layout):
    tifffile.imwrite(path := tmp_path / "a.tif", IMAGE, metadata=None, **layout)
    with tifffile.TiffFile(path) as file:
        offset = file.pages[0].tags[tag].valueoffset
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(struct.pack("<I", 2**32 - 1))
    with pytest.raises(xp.StorageError, match=r"a\.tif.*corrupt"):
        xp.from_tiff(path)


@pytest.mark.parametrize("options", [{}, {"preprocess": lambda image: image[::2] / 2}, {"imread": tifffile.imread}])
@pytest.mark.parametrize("shape", [(6, 7), (3, 6, 7), (6, 7, 3)])
@pytest.mark.filterwarnings("ignore")
def test_imread_is_dask_arrays(tmp_path, shape, options):
    for z in 1, 2, 10:
        tifffile.imwrite(tmp_path / f"{z}.tif", sample(shape, "u1") + z)
    ours, theirs = (module.imread(str(tmp_path / "*.tif"), **options) for module in (da.image, dask.array.image))
    assert ours.chunks == theirs.chunks
    assert_same_bits(ours, theirs.compute())
