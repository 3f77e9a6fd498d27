"""Launching the kernels that are C++ templates: a struct of arguments, with a method `run`."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence

import numpy as np

from lazyops_scheduler.devices import Gpu
from lazyops_scheduler.kernels.cuda.launch import Axis, loop_axes
from lazyops_scheduler.kernels.cuda.source import THREADS, entry, prelude
from lazyops_scheduler.program import Block

STATE = "stage_state"
"""The name of the struct that a template is given as its reducer."""


def launch_template(
    device: Gpu, template: str, parameters: Sequence[object], blocks: int, words: Sequence[int], state: str = ""
) -> None:
    """Queue a template, given the words of its members in order, and the source of its `STATE` if it has one."""
    device.launch(_source(template, tuple(map(str, parameters)), state), blocks, THREADS, np.array(words, np.int64))


@functools.lru_cache(maxsize=512)
def _source(template: str, parameters: tuple[str, ...], state: str) -> str:
    arguments = f"typedef {template}<{', '.join(parameters)}> stage_arguments;\n"
    return prelude() + entry("stage", state + arguments, "arguments.run();")


def address(device: Gpu, array: Block | None) -> int:
    """Return where an array starts, or the null pointer."""
    return 0 if array is None else device.span(array).address


def double_word(value: float) -> int:
    """Return the word that a kernel reads as a double."""
    return int(np.float64(value).view(np.int64))


def loops_over(
    axes: Iterable[int], shape: Sequence[int], strides: Sequence[Sequence[int]], keep_order: bool = False
) -> list[Axis]:
    """Return at least one loop over some axes of several arrays."""
    every = [Axis(shape[axis], tuple(own[axis] for own in strides)) for axis in axes]
    return loop_axes(every, keep_order) or [Axis(1, (0,) * len(strides))]


def loop_words(*nests: Sequence[Axis]) -> list[int]:
    """Return the words of a `Loops` for each nest."""
    return [word for nest in nests for length, strides in nest for word in (length, *strides)]
