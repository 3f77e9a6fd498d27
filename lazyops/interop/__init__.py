"""Where lazyops meets other libraries: NumPy's protocols, xarray and dask.array."""
