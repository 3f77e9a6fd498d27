"""The steps between a chunk's elements and its stored bytes. Each works in the calling thread, without the GIL."""

from __future__ import annotations

import functools
import gzip
import importlib
import struct
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import deflate
import numpy as np

from lazyops_scheduler.program import Block
from lazyops_scheduler.storage.chunks import recycling

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_ZSTD_PART = 2**18
_SHUFFLE_PART = 2**16
"""Elements that are unshuffled at a time, within the processor's cache."""
_BYTE = np.dtype(np.uint8)
_BEST_DEFLATE_RATIO = 1032
_FLETCHER_ROW = 2**12
"""Words of 16 bits. A row's sum fits 32 bits."""


class Filter(ABC):
    """One step. Bytes are vectors of uint8."""

    compressor: str | None = None
    """Its name, if it compresses."""
    trailer = 0
    """The bytes of the checksum that it appends."""

    @property
    def step(self) -> tuple[str, int] | None:
        """What the compiled loop over chunks calls it, if that may have it."""
        return None

    @abstractmethod
    def decode(self, stored: Block, size: int, memory: Block | None) -> Block:
        """Undo the step. A compressor is told the `size` to expect. `memory` has that size, and may be returned."""

    def encode(self, data: Block) -> Block:
        """Return the bytes to store for a vector of elements or of bytes."""
        raise NotImplementedError(f"{type(self).__name__} can only be read")

    def encoder(self) -> Callable[[Block], Iterable[Block]]:
        """Return `encode` for one thread to use chunk by chunk, with its result in parts."""
        return lambda data: [self.encode(data)]

    def encoding_state(self) -> int:
        """Return the most bytes of tables that encoding holds."""
        return 2**22


@dataclass(frozen=True)
class Shuffle(Filter):
    """The first byte of every element, then the second, and so on. Bytes beyond the last whole element stay last."""

    width: int

    @property
    def step(self) -> tuple[str, int]:
        return "shuffle", self.width

    def decode(self, stored: Block, size: int, memory: Block | None) -> Block:
        data = recycling.empty(stored.shape, _BYTE) if memory is None or stored.size != size else memory
        end = stored.size - stored.size % self.width
        planes = stored[:end].reshape(self.width, -1)
        if self.width in (2, 4, 8):
            elements = data[:end].view(f"<u{self.width}")
            for first in range(0, elements.size, _SHUFFLE_PART):
                _interleave(planes[:, first : first + _SHUFFLE_PART], elements[first : first + _SHUFFLE_PART])
        else:
            data[:end].reshape(-1, self.width)[...] = planes.T
        data[end:] = stored[end:]
        return data

    def encode(self, data: Block) -> Block:
        data = data.view(np.uint8)
        stored, end = np.empty_like(data), data.size - data.size % self.width
        for byte, plane in enumerate(stored[:end].reshape(self.width, -1)):
            plane[:] = data[byte : end : self.width]
        stored[end:] = data[end:]
        return stored


def _interleave(planes: Block, elements: Block) -> None:
    """Join planes two by two into integers of twice the width. NumPy vectorises that, but not a strided copy."""
    while len(planes) > 1:
        wider = np.dtype(f"<u{2 * planes.itemsize}")
        joined = elements[None] if len(planes) == 2 else np.empty((len(planes) // 2, elements.size), wider)
        joined[...] = planes[1::2]
        joined *= 256**planes.itemsize
        joined |= planes[::2]
        planes = joined


@dataclass(frozen=True)
class Deflate(Filter):
    """libdeflate, in the frame that `compressor` names: "zlib" or "gzip"."""

    compressor: str = "zlib"
    level: int = 6

    @property
    def step(self) -> tuple[str, int]:
        return self.compressor, 0

    def decode(self, stored: Block, size: int, memory: Block | None) -> Block:
        if size > stored.size * _BEST_DEFLATE_RATIO:
            raise ValueError(f"it is truncated or corrupt: {stored.size} deflated bytes cannot hold {size}")
        inflate = deflate.zlib_decompress if self.compressor == "zlib" else deflate.gzip_decompress
        try:
            data: bytes | bytearray = inflate(stored.data, size)
        except deflate.DeflateError as error:
            raise ValueError(f"it is truncated or corrupt: it does not inflate to {size} bytes") from error
        if len(data) < size and self.compressor == "gzip":  # libdeflate stops after the first of several members.
            data = gzip.decompress(stored.data)
        return np.frombuffer(data, np.uint8)

    def encode(self, data: Block) -> Block:
        compress = deflate.zlib_compress if self.compressor == "zlib" else deflate.gzip_compress
        return np.frombuffer(compress(data.view(np.uint8).data, self.level), np.uint8)


class Numcodec(Filter):
    """The zstd, Blosc or LZ4 of numcodecs."""

    def __init__(self, codec: Any) -> None:
        self.codec, self.compressor = codec, str(codec.codec_id)

    @property
    def step(self) -> tuple[str, int]:
        return str(self.compressor), 0

    def decode(self, stored: Block, size: int, memory: Block | None) -> Block:
        declared = declared_size(self.compressor, stored)
        if declared is not None and (declared > size or (declared < size and self.compressor != "zstd")):
            raise ValueError(f"it is corrupt: its header gives {declared} bytes instead of {size}")
        if declared != size:
            # numcodecs would leave the rest of a given buffer unwritten, without a word.
            return np.frombuffer(self.codec.decode(stored), np.uint8)
        data = recycling.empty((size,), _BYTE) if memory is None else memory
        self.codec.decode(stored, data)
        return data

    def encode(self, data: Block) -> Block:
        return np.frombuffer(self.codec.encode(data), np.uint8)

    def encoder(self) -> Callable[[Block], Iterable[Block]]:
        if self.compressor != "zstd":
            return super().encoder()
        # The stream keeps zstd's tables, which are slow to make beside a small chunk.
        return functools.partial(_zstd_frame, _zstd_stream(self.codec.level, self.codec.checksum))

    def encoding_state(self) -> int:
        # Match tables grow with the level. Blosc's stay small, as it compresses a block at a time.
        if self.compressor == "zstd" and (level := self.codec.level) > 4:
            if level <= 9:
                return 2**24
            return 2**27 if level <= 19 else 2**30
        return 2**25 if self.compressor == "blosc" and self.codec.clevel > 5 else super().encoding_state()


class Crc32c(Filter):
    """Zarr's checksum."""

    trailer = 4

    @cached_property
    def _codec(self) -> Any:
        import numcodecs

        return numcodecs.CRC32C(location="end")

    def decode(self, stored: Block, size: int, memory: Block | None) -> Block:
        return np.frombuffer(self._codec.decode(stored), np.uint8)

    def encode(self, data: Block) -> Block:
        return np.frombuffer(self._codec.encode(data), np.uint8)


@dataclass(frozen=True)
class Fletcher32(Filter):
    """HDF5's checksum. That of numcodecs holds the GIL."""

    trailer = 4

    def decode(self, stored: Block, size: int, memory: Block | None) -> Block:
        data = stored[:-4]
        total = _fletcher32(data)
        # HDF5 before 1.6.3 swapped the bytes of each half.
        if stored[-4:].tobytes() not in (total.tobytes(), total.byteswap().tobytes()):
            raise ValueError("it is corrupt: its Fletcher-32 checksum does not match")
        return data

    def encode(self, data: Block) -> Block:
        data = data.view(np.uint8)
        return np.concatenate([data, _fletcher32(data).view(np.uint8)])


def _fletcher32(data: Block) -> Block:
    """Return the sum of some big-endian words, and the sum of its running totals, in ones' complement."""
    count, row_bytes = (data.size + 1) // 2, 2 * _FLETCHER_ROW
    end = data.size - data.size % row_bytes
    last_row = np.zeros(row_bytes, np.uint8)
    last_row[: data.size - end] = data[end:]
    matrices = [part.view(">u2").reshape(-1, _FLETCHER_ROW) for part in (data[:end], last_row)]
    rows = np.concatenate([matrix.sum(axis=1, dtype=np.int64) for matrix in matrices])
    columns = np.add(*[matrix.sum(axis=0, dtype=np.int64) for matrix in matrices])
    # The word at a position is in `count - position` running totals.
    by_row, by_column = (int(sums % 65535 @ np.arange(sums.size)) for sums in (rows, columns))
    total = int(rows.sum())
    running = count * total - _FLETCHER_ROW * by_row - by_column
    return np.array([(each - 1) % 65535 + 1 if total else 0 for each in (total, running)], "<u2")


def _zstd_stream(level: int, checksum: bool) -> Any:
    zstd = importlib.import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")
    option = zstd.CompressionParameter
    least, most = option.compression_level.bounds()
    return zstd.ZstdCompressor(
        options={option.compression_level: min(max(level, least), most), option.checksum_flag: int(checksum)}
    )


def _zstd_frame(stream: Any, data: Block) -> Iterator[Block]:
    """Yield one frame in parts that stay in the cache. Faulting in one large buffer takes as long as zstd."""
    data = data.view(np.uint8)
    stream.set_pledged_input_size(data.size)  # Readers size their buffers from the frame's header.
    for start in range(0, data.size, _ZSTD_PART):
        mode = stream.CONTINUE if start + _ZSTD_PART < data.size else stream.FLUSH_FRAME
        yield np.frombuffer(stream.compress(data[start : start + _ZSTD_PART], mode), np.uint8)


def declared_size(compressor: str | None, stored: Block) -> int | None:
    """Return the decoded size that compressed bytes declare, if they do."""
    header = stored[:18].tobytes()
    if compressor == "blosc":
        # Blosc trusts its header, and would read past the end of a truncated buffer.
        if len(header) < 16 or struct.unpack_from("<I", header, 12)[0] > stored.size:
            raise ValueError("it is truncated or corrupt: it is shorter than its Blosc header says")
        return int.from_bytes(header[4:8], "little")
    if compressor == "lz4":
        return int.from_bytes(header[:4], "little")
    if compressor == "zstd" and header.startswith(_ZSTD_MAGIC) and len(header) > 4:
        # The frame header, from section 3.1.1.1 of RFC 8878.
        single_segment = header[4] >> 5 & 1
        width = (single_segment, 2, 4, 8)[header[4] >> 6]
        start = 6 - single_segment + (0, 1, 2, 4)[header[4] & 3]
        if width:
            return int.from_bytes(header[start : start + width], "little") + (256 if width == 2 else 0)
    return None
