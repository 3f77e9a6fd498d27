from typing import NamedTuple

from lazyops_scheduler.grids import Cuts


class Reach(NamedTuple):
    """Which part of one input axis an output cell sees.

    The cell's index along output axis `axis` picks a cell of `cuts`, which is widened by `before` and `after` as far as
    the input goes. With no `axis`, it sees all of it.
    """

    axis: int | None
    cuts: Cuts
    before: int = 0
    after: int = 0
