"""Where the strips or tiles of a TIFF file's image lie."""

from __future__ import annotations

import math
import re
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np

from lazyops_scheduler.errors import StorageError
from lazyops_scheduler.geometry.flat import ravel
from lazyops_scheduler.geometry.grids import Cell, Extents
from lazyops_scheduler.program import Block
from lazyops_scheduler.storage.blocks import native, reporting
from lazyops_scheduler.storage.chunks.codecs import ChunkCodec
from lazyops_scheduler.storage.chunks.index import Location, Table
from lazyops_scheduler.storage.chunks.raw import RawArray
from lazyops_scheduler.storage.chunks.single_file import FileIndex, strided_codec
from lazyops_scheduler.storage.chunks.stored_files import StoredFile
from lazyops_scheduler.storage.formats.tiff.segments import (
    import_tifffile,
    segment_codec,
    segment_extents,
    stored_dtype,
)

_BEST_RATIO, _LARGEST_FLAT = 2**15, 2**26
"""zstd shrinks bytes by this ratio at most. Image codecs may do better, so a segment of up to this size is believed."""
_OME_FILE = re.compile(r"""<(?:\w+:)?UUID\s[^>]*FileName=["']([^"']*)""")


@dataclass(frozen=True)
class _Segments:
    """The strips or tiles of every page, in C order."""

    counts: Extents
    starts: Block
    sizes: Block
    """A row for each page. Zero for a segment that was never written."""
    codecs: list[tuple[ChunkCodec, ChunkCodec]]
    """For each page: that of most segments, and that of the last along `row_axis`."""
    row_axis: int

    def find(self, cell: Cell) -> Location | None:
        place = divmod(ravel(cell, self.counts), self.starts.shape[1])
        start, size = int(self.starts[place]), int(self.sizes[place])
        usual, last = self.codecs[place[0]]
        codec = last if cell[self.row_axis] == self.counts[self.row_axis] - 1 else usual
        return Location(start, size if codec.compressor else min(size, codec.size), codec) if start and size else None


@dataclass(frozen=True)
class _Image:
    """The first series of a file, at one level of its pyramid."""

    shape: Extents
    """Some axes of pages, and then those of a page."""
    declared_shape: Extents
    """The same elements, as the file's description has them."""
    codec: ChunkCodec
    fill: Block
    stored: RawArray | _Segments

    @property
    def layout(self) -> tuple[Any, ...]:
        """What an index relies on."""
        return self.shape, self.declared_shape, self.codec.layout.shape, native(self.fill.dtype), self.codec.raw


def _number_at(stream: Any, position: int, form: str) -> int | None:
    """Return the integer of a `struct` format at some position, or None if the file ends before it does."""
    size = struct.calcsize(form)
    if position + size > stream.size:
        return None
    stream.seek(position)
    return int(struct.unpack(form, stream.read(size))[0])


def _has_every_page(tiff: Any) -> bool:
    """Return whether the chain of pages stays within the file."""
    stream, form = tiff.filehandle, tiff.tiff
    link = _number_at(stream, tiff.pages.next_page_offset, form.offsetformat)
    if link is None or link + form.tagnosize > stream.size:
        return False
    # If a page's directory is cut short, tifffile takes the file's last bytes for its link, and goes on from there.
    # So if those could be a link, the chain is followed again, which takes a read for each page.
    if not 0 < (_number_at(stream, stream.size - form.offsetsize, form.offsetformat) or 0) < stream.size:
        return True
    link, seen = tiff.pages.first.offset, set()
    while link and link not in seen:
        seen.add(link)
        if (tags := _number_at(stream, link, form.tagnoformat)) is None:
            return False
        link = _number_at(stream, link + form.tagnosize + tags * form.tagsize, form.offsetformat)
    return link is not None


def _require_every_page(tiff: Any) -> None:
    """Raise if the chain of pages leads out of the file. tifffile only logs that, and gives the pages before it."""
    if not _has_every_page(tiff):
        raise ValueError(
            f"it is truncated or corrupt: its pages go on beyond its {tiff.filehandle.size} bytes. "
            "To read those that are left, use tifffile's aszarr, and from_zarr."
        )


def _series(tiff: Any, level: int) -> Any:
    if tiff.is_ome and len(set(_OME_FILE.findall(tiff.ome_metadata))) > 1:
        tiff.is_ome = False  # Its description is that of a set of files, of which this one holds only its own pages.
    if not tiff.series:
        raise ValueError("it holds no image")
    first = tiff.series[0]
    # A described run of pages is held against the file's size instead, which saves a read for each page.
    if first.kind not in ("shaped", "imagej") or first.dataoffset is None or first.size == first.keyframe.size:
        _require_every_page(tiff)
    levels = first.levels
    if not -len(levels) <= level < len(levels):
        raise ValueError(f"it has no level {level}: its levels have the shapes {[each.shape for each in levels]}")
    series = levels[level]
    if series.is_multifile or series.transform is not None:
        raise ValueError("its image spans other files, or is scaled on reading. Use tifffile's aszarr, and from_zarr.")
    if series.keyframe.dtype is None or not series.keyframe.size:
        raise ValueError("its pixels are of an unknown type, or it has none")
    return series


def _describe(file: StoredFile, level: int) -> _Image:
    with file.open() as stream, import_tifffile().TiffFile(stream, name=file.key or "object.tif") as tiff:
        series = _series(tiff, level)
        page, declared, file_size = series.keyframe, tuple(map(int, series.shape)), tiff.filehandle.size
        is_paged = declared[-page.ndim :] == page.shape
        shape = declared if is_paged else (math.prod(declared) // page.size, *page.shape)
        fill = np.array(page.nodata).astype(native(stored_dtype(page)))
        if series.dataoffset is not None:
            layout = RawArray.dense(int(series.dataoffset), shape, stored_dtype(page))
            if layout.offset + layout.span > file_size:
                raise ValueError(f"it is truncated or corrupt: {file_size} bytes cannot hold an image of {declared}")
            return _Image(shape, declared, strided_codec(file, layout), fill, layout)
        segments = _segments(series, shape, is_local=file.path is not None)
        codec = segments.codecs[0][0]
        if codec.size > max(_LARGEST_FLAT, file_size * (_BEST_RATIO if codec.compressor else 1)):
            raise ValueError(f"it is corrupt: {file_size} bytes cannot hold a strip or tile of {codec.layout.shape}")
        return _Image(shape, declared, codec, fill, segments)


def _segments(series: Any, shape: Extents, *, is_local: bool) -> _Segments:
    page, pages = series.keyframe, list(series.pages)
    outer = (1,) * (len(shape) - page.ndim)
    box, row_axis = (*outer, *segment_extents(page)), len(outer) + page.axes.index("Y")
    counts = tuple(-(-length // max(step, 1)) for length, step in zip(shape, box, strict=True))
    per_page = math.prod(counts[len(outer) :])
    listed = [(len(each.dataoffsets), len(each.databytecounts)) for each in pages if each is not None]
    if len(pages) != math.prod(counts[: len(outer)]) or 0 in box or min(map(min, listed)) < per_page:
        raise ValueError(f"it is corrupt: it lists too few strips or tiles for an image of {shape}")
    starts, sizes = np.zeros((2, len(pages), per_page), np.uint64)
    for number, each in enumerate(pages):
        if each is not None:
            starts[number], sizes[number] = each.dataoffsets[:per_page], each.databytecounts[:per_page]
    last = list(box)
    if is_local and page.is_final and np.array_equal(starts[:, 1:], (starts + sizes)[:, :-1]):
        # Strips that lie side by side are one piece, of which only what is wanted is read.
        last, counts = [*outer, *page.shape], (*counts[: len(outer)], *[1] * page.ndim)
        box, starts, sizes = tuple(last), starts[:, :1], sizes.sum(axis=1, dtype=np.uint64, keepdims=True)
    elif not page.is_tiled:
        last[row_axis] = shape[row_axis] - (counts[row_axis] - 1) * box[row_axis]
    tables = [each and each.jpegtables for each in pages]
    last_number = 0 if page.is_tiled else counts[row_axis] - 1
    codecs = {
        each: (segment_codec(page, box, 0, each), segment_codec(page, tuple(last), last_number, each))
        for each in set(tables)
    }
    return _Segments(counts, starts, sizes, [codecs[each] for each in tables], row_axis)


class TiffIndex(FileIndex):
    """The image in a TIFF file. Making one reads its header."""

    def __init__(self, file: StoredFile, level: int) -> None:
        with reporting(f"open {file.label} as a TIFF file"):
            version, image = file.version(), _describe(file, level)
        super().__init__(file, "", image.shape, image.codec, image.fill)
        self.declared_shape, self._level, self._layout = image.declared_shape, level, image.layout
        self.chunks = None if image.codec.raw and file.path else image.codec.layout.shape
        self._kept.found = self._table_in(image), version

    def _table_in(self, image: _Image) -> Table:
        return self.strided(image.stored) if isinstance(image.stored, RawArray) else image.stored.find

    def make_table(self) -> Table:
        if (image := _describe(self.file, self._level)).layout != self._layout:
            raise StorageError(f"{self.file.label} has changed its layout since it was opened. Open it again.")
        return self._table_in(image)
