"""Reading an input through affine maps: what is left of views once they are fused."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from lazyops_scheduler.devices import HOST, Device
from lazyops_scheduler.geometry.grids import Extents, Region
from lazyops_scheduler.program import Block


@functools.lru_cache(4096)
def _spread(starts: tuple[Extents, ...]) -> tuple[Extents, Extents, Extents]:
    """Return, along each axis, the least and the greatest of some starts, and the step that reaches them all."""
    columns = list(zip(*starts, strict=True))
    strides = [math.gcd(*[start - column[0] for start in column]) for column in columns]
    return tuple(map(min, columns)), tuple(map(max, columns)), tuple(strides)


class StridedInput(NamedTuple):
    """One pull from an input, which serves one program input for each of its `starts`.

    Position p of a block maps, along input axis a, to start[a] plus step * p[d] for each axis d that follows a.
    Nearby starts, as in a stencil, share a pull so that the input is read and decoded once.
    """

    axes: tuple[tuple[int | None, int], ...]
    """For each axis of the block, the input axis that it follows, if any, and its step."""
    starts: tuple[Extents, ...]

    def hull(self, region: Region) -> Region:
        """Return the region of the input that holds everything that a non-empty block sees."""
        lows, highs, strides = map(list, _spread(self.starts))
        for (source, step), span in zip(self.axes, region, strict=True):
            if source is not None:
                first, last = step * span[0], step * span[-1]
                lows[source] += min(first, last)
                highs[source] += max(first, last)
                if first != last:
                    strides[source] = math.gcd(strides[source], step * span.step)
        return tuple(
            [range(low, high + 1, stride or 1) for low, high, stride in zip(lows, highs, strides, strict=True)]
        )

    def views(self, region: Region, hull: Region, data: Block, device: Device = HOST) -> list[Block]:
        """Return what a block sees from each start, given the data of its hull. Broadcast axes have length one."""
        moving = [
            (axis, source, step)
            for axis, (source, step) in enumerate(self.axes)
            if source is not None and len(region[axis]) > 1
        ]
        sources = [source for _, source, _ in moving]
        shape = [1] * len(region)
        for axis, _, _ in moving:
            shape[axis] = len(region[axis])
        corner = [-span.start for span in hull]
        for (source, step), span in zip(self.axes, region, strict=True):
            if source is not None:
                corner[source] += step * span.start
        views = []
        for start in self.starts:
            first = [(at + offset) // span.step for at, offset, span in zip(start, corner, hull, strict=True)]
            index = [slice(at, at + 1) for at in first]
            if len(set(sources)) < len(sources):
                strides = [0] * len(region)
                for axis, source, step in moving:
                    strides[axis] = device.span(data).strides[source] * (step * region[axis].step // hull[source].step)
                views.append(device.strided(data[tuple(index)], tuple(shape), tuple(strides)))
                continue
            for axis, source, step in moving:
                stride = step * region[axis].step // hull[source].step
                stop = first[source] + stride * (shape[axis] - 1) + (1 if stride > 0 else -1)
                index[source] = slice(first[source], stop if stop >= 0 else None, stride)
            view = data[tuple(index)] if index else data
            if sources != sorted(sources):
                view = device.xp.permute_dims(
                    view, (*sources, *(axis for axis in range(view.ndim) if axis not in sources))
                )
            views.append(device.reshape(view, shape))
        return views

    def is_identity(self, shape: Extents) -> bool:
        """Return whether each position of a block sees the same position of an input of this shape."""
        return (
            self.starts == ((0,) * len(shape),)
            and len(self.axes) == len(shape)
            and all(length == 1 or self.axes[axis] == (axis, 1) for axis, length in enumerate(shape))
        )
