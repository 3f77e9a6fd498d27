"""What work costs, in seconds on one thread.

The figures are rounded measurements of a current x86 core with a local SSD. Only their ratios matter.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from lazyops.ops import cost_of
from lazyops.plan.settings import Settings
from lazyops_scheduler.geometry.grids import cell_count
from lazyops_scheduler.kernels import compiles
from lazyops_scheduler.operators.base import Operator, operators_under
from lazyops_scheduler.operators.read import Read
from lazyops_scheduler.plan.pipelines import Pipeline
from lazyops_scheduler.program import DType, Instruction
from lazyops_scheduler.storage import Reader, Writer

ADDITION = 0.4e-9
"""Adding one element of an array in memory, as NumPy does. An operator's `cost` counts these."""
FUSED = 0.1
"""The part of that which is left in a compiled loop, where the operands are in registers."""
USER_CALL = 10e-3
"""One call of a user's function. It may open a file or fit a model, so it is taken to be slow."""
BLOCK = 50e-6
"""The Python code that runs for one block of one sink."""
PIECE = 200e-6
"""One more piece of a fold within a block, with its loads from spill files."""
TASK = 100e-6
"""Making, ordering and starting one task on Dask's threads."""
REMOTE_TASK = 1e-3
"""The same on a cluster, as Dask's documentation gives it."""
STAGE = 1e-3
"""Planning one stage."""
NODE = 5e-6
"""Fusing one node into a program."""
REQUEST = 50e-3
"""The round trip to an object store."""
CHUNK = 30e-6
"""Opening one stored chunk, whatever its size."""

DECODE_BYTE = {"lz4": 0.7e-9, "blosc": 0.7e-9, "zstd": 1e-9, "gzip": 4e-9, "zlib": 4e-9, "bz2": 30e-9, "lzma": 15e-9}
"""Reading and decoding one byte of the result, by codec. Any other is taken to be like zstd.

An object that lazyops cannot see into is taken to be like zlib, which NetCDF files use.
"""
NETWORK_BYTE = 5e-9
"""Receiving one byte over one of several connections."""
MEMORY_BYTE = 0.1e-9
"""Fetching one byte that is no longer in the processor's cache."""
KEEP_BYTE = 0.6e-9
"""Copying one byte into fresh memory, page faults included, and loading it again."""
SPILL_BYTE = 2.4e-9
"""Writing one byte to a spill file, mapping it again and deleting it."""

VARIATION = 0.1
"""By how much the times of like tasks differ, and so how close two estimates can be and still be told apart."""
DISK_STREAMS = 4
"""How many threads keep a disk busy."""
WORTH_A_PASS = 1.5
"""A plan that makes more passes is chosen only if it is this many times as quick, as when the other has one task."""
MOST_REREADING = 1 / 3
"""The part of a pass that may be read again, where blocks cut through chunks, without counting as one more pass."""

_MOST_KEPT = 0.5
"""The part of the room that a stored array may take. The rest is for the tasks."""
_LEAST_TASK = 2 * TASK
"""The work that repays a task."""
_SHORT_WORK = 10 * REQUEST
_BLOCKS_PER_WORKER = 4
_MOST_TASKS_PER_WORKER = 64
_MOST_SPARE_TASKS = 4096
"""A cluster's scheduler takes a few seconds for so many."""
_TASK_OVERHEAD = 0.01
"""The fraction of a long pipeline's time that may go to starting its tasks."""


def read_byte(reader: Reader) -> float:
    """Return the seconds that one byte of a source that decodes takes, with its share of its chunk's opening."""
    chunk = math.prod(reader.grain or reader.shape) * reader.dtype.itemsize
    network = NETWORK_BYTE if reader.remote else 0
    decoding = DECODE_BYTE.get(reader.codec or "", DECODE_BYTE["zlib" if reader.opaque else "zstd"])
    return decoding + network + CHUNK / max(chunk, 1)


def decodes(operator: Operator) -> bool:
    """Return whether an operator reads a source that costs more than touching its bytes."""
    return isinstance(operator, Read) and operator.reader.decodes


def op_cost(op: str, result: DType, operands: Sequence[DType]) -> float:
    """Return the additions that one element of an op costs within a kernel, on arrays large enough to matter."""
    return cost_of(op) * (FUSED if compiles(Instruction(op, (), result), operands) else 1)


def element_seconds(operator: Operator) -> float:
    """Return the time that an operator itself takes for each element that it makes."""
    if isinstance(operator, Read) and operator.reader.decodes:
        return operator.dtype.itemsize * read_byte(operator.reader)
    return operator.cost * ADDITION + operator.user_calls * USER_CALL / max(math.prod(operator.shape), 1)


def seconds(roots: Iterable[Operator], with_decoding: bool = True) -> float:
    """Return the time that computing each operator under some roots once would take."""
    operators = operators_under(roots)
    # Only as much is read of a leaf as some other operator goes through.
    most = max((operator.bulk(operator.shape) for operator in operators if operator.inputs), default=math.inf)
    total = 0.0
    for operator in operators:
        elements = math.prod(operator.shape) if operator.inputs else min(math.prod(operator.shape), most)
        if isinstance(operator, Read) and operator.reader.decodes and elements:
            # A narrow window, such as one point's series, pays for the whole of each chunk that it touches.
            elements *= operator.decoded / math.prod(operator.shape) if with_decoding else 0
        total += elements * element_seconds(operator)
    return total


def total(pipeline: Pipeline) -> float:
    """Return a pipeline's time on one thread, with the overhead of its blocks."""
    return pipeline.seconds + BLOCK * sum(cell_count(sink.grid) for sink in pipeline.sinks)


def write_seconds(writer: Writer) -> float:
    """Return the time that filling a target takes. One with chunks is taken to compress them, at twice zstd's time."""
    each = (2 * DECODE_BYTE["zstd"] if writer.grain else 0) + (NETWORK_BYTE if writer.remote else 0)
    return math.prod(writer.shape) * writer.dtype.itemsize * each


def fits_in_memory(nbytes: int, settings: Settings) -> bool:
    """Return whether a stored array is likely to find room beside the tasks."""
    return nbytes <= _MOST_KEPT * settings.room * (settings.processes or 1)


def spills_remotely(nbytes: int, settings: Settings) -> bool:
    """Return whether a stored array is likely to be spilled, and then read by requests."""
    return settings.remote_spills and not fits_in_memory(nbytes, settings)


def is_worth_going_to(nbytes: int, chunks: int, blocks: int, settings: Settings) -> bool:
    """Return whether tasks should go to the workers that hold an array's chunks, rather than fetch the chunks.

    That is so on a cluster if most blocks have a chunk of their own, and fetching one costs more than a task.
    """
    return settings.expected is not None and 2 * chunks > blocks and nbytes * NETWORK_BYTE > chunks * REMOTE_TASK


def spill_byte(settings: Settings) -> float:
    """Return the time that spilling one byte and loading it again takes."""
    return SPILL_BYTE + 2 * NETWORK_BYTE * settings.remote_spills


def storing_seconds(nbytes: int, settings: Settings) -> float:
    """Return the time that storing an array and loading it again takes: in memory if it fits, or else in a spill."""
    return nbytes * (KEEP_BYTE if fits_in_memory(nbytes, settings) else spill_byte(settings))


def merging_seconds(nbytes: int) -> float:
    """Return the time that filling and merging so many bytes of states takes."""
    return 2 * nbytes * KEEP_BYTE


def fan_in(nbytes: int, settings: Settings) -> int:
    """Return how many states of some size one task should merge: few large ones, so that threads share that work."""
    most = min(settings.share, task_seconds(settings) / _TASK_OVERHEAD / merging_seconds(1))
    return next((count for count in (16, 8, 4) if count * nbytes <= most), 2)


def stage_seconds(settings: Settings) -> float:
    """Return what one more stage costs before it has done anything."""
    return STAGE + 2 * task_seconds(settings)


def task_seconds(settings: Settings) -> float:
    """Return what one task costs before it has done anything."""
    return TASK if settings.local else REMOTE_TASK


def is_small(work: float) -> bool:
    """Return whether some seconds of work do not repay a task of their own."""
    return work < _LEAST_TASK


def is_short(work: float) -> bool:
    """Return whether a round trip for each of its tasks would add much to some seconds of work."""
    return work < _SHORT_WORK


def repaid_tasks(work: float) -> int:
    """Return the most tasks that some seconds of work repay."""
    return max(int(work / _LEAST_TASK), 1)


def useful_workers(work: float, settings: Settings) -> int:
    """Return how many threads some seconds of work finish soonest on, given that tasks are started one at a time."""
    if settings.local and work < 2 * STAGE:  # Cutting work up and handing it to threads costs about one more stage.
        return 1
    return max(min(settings.workers, round(math.sqrt(work / (task_seconds(settings) + BLOCK)))), 1)


def wanted_blocks(work: float, settings: Settings) -> int:
    """Return how many blocks some seconds of work should be cut into for the threads' sake."""
    workers = useful_workers(work, settings)
    return 1 if workers == 1 else workers * min(_tasks_each(work, workers, TASK), _BLOCKS_PER_WORKER)


def wanted_tasks(work: float, settings: Settings, remote: bool) -> int:
    """Return how many tasks balance some seconds of work. Each one that reads or writes `remote` waits a round trip."""
    workers = settings.workers if remote else useful_workers(work, settings)
    each = _tasks_each(work, workers, REQUEST if remote else task_seconds(settings))
    if not remote:
        # Threads that finish early take the spare tasks, as long as starting those costs less than it gains.
        each = max(each, min(int(work / (task_seconds(settings) * workers**2)), _BLOCKS_PER_WORKER))
    return workers * max(min(each, _MOST_TASKS_PER_WORKER), elastic_tasks(work, settings, remote) // workers)


def is_one_task_among(count: int, work: float, settings: Settings) -> bool:
    """Return whether `count` jobs of `work` seconds each keep the workers busy with only one task for each job."""
    return count >= max(wanted_tasks(count * work, settings, False), _BLOCKS_PER_WORKER * settings.workers)


def _tasks_each(work: float, workers: int, overhead: float) -> int:
    """Return how many tasks each worker can take before their overhead passes `_TASK_OVERHEAD` of the work."""
    return max(int(work * _TASK_OVERHEAD / (overhead * workers)), 1)


def elastic_tasks(work: float, settings: Settings, remote: bool = False) -> int:
    """Return how many tasks some seconds of work repay on a cluster, whatever its size, or zero elsewhere.

    Tasks that wait are what makes an adaptive cluster grow, and what a worker that joins can take.
    """
    if settings.expected is None or settings.most_workers is not None:
        return 0
    return min(int(work * _TASK_OVERHEAD / (REQUEST if remote else REMOTE_TASK)), _MOST_SPARE_TASKS)
