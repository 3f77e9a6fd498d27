"""dask.array's names, positional forms and defaults, on the same `Array`: `import lazyops.da as da`."""

from lazyops import arange, full
from lazyops.da.elementwise import isnull, notnull
from lazyops.da.overlap import sliding_window_view

__all__ = ["arange", "full", "isnull", "notnull", "sliding_window_view"]
