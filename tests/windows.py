"""Moving reductions and fills, written plainly in NumPy, as oracles."""

import warnings

import numpy as np


def moving(x, window, func, *, axis, min_count=None, center=False, ddof=0):
    widths, axes = np.atleast_1d(window).tolist(), np.atleast_1d(axis).tolist()
    padding = [(0, 0)] * x.ndim
    for along, width in zip(axes, widths, strict=True):
        padding[along] = (width // 2, (width - 1) // 2) if center else (width - 1, 0)
    padded = np.pad(x.astype(np.float64), padding, constant_values=np.nan)
    windows, within = np.lib.stride_tricks.sliding_window_view(padded, widths, axes), tuple(range(-len(axes), 0))
    with warnings.catch_warnings(action="ignore"):
        result = getattr(np, f"nan{func}")(windows, axis=within, **({"ddof": ddof} if ddof else {}))
    enough = (windows == windows).sum(axis=within) >= (min_count or np.prod(widths))
    return np.where(enough, result, np.nan).astype(x.dtype if x.dtype.kind == "f" else np.float64)


def filled(x, axis, limit=None, backwards=False):
    result = np.moveaxis(x, axis, -1)[..., :: -1 if backwards else 1].copy()
    for at in np.ndindex(result.shape[:-1]):
        line, source = result[at], None
        for position, value in enumerate(line):
            if value == value:
                source = position
            elif source is not None and (limit is None or position - source <= limit):
                line[position] = line[source]
    return np.moveaxis(result[..., :: -1 if backwards else 1], -1, axis)
