"""Running a plan on Dask. It holds all that changes during a run, and decides nothing that the plan could have."""
