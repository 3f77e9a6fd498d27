"""How lazyops plans are run: kernels, storage, tasks and their Dask graph. Internal: nothing here is public."""

__version__ = "0.1.0"
