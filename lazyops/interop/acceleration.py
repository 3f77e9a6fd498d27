"""`accelerate`, and the ways to call it without editing a program."""

from __future__ import annotations

import importlib
from typing import Any

import dask.config

from lazyops.interop.imports import when_imported
from lazyops.ir.config import setting
from lazyops_scheduler.runtime.backends import active_client

_accelerated = False


def is_accelerated() -> bool:
    """Return whether `accelerate` has been called in this process."""
    return _accelerated


def accelerate() -> None:
    """Have dask.array and xarray make lazyops arrays from now on, whoever imported them and whenever.

    It holds for the rest of the process, and on the workers of the current Client and of later ones. What lazyops
    cannot do runs on dask.array's own code, which `fallbacks` reports. `python -m lazyops script.py`,
    `%load_ext lazyops` and `pytest -p lazyops` call this first.

    Examples
    --------
    >>> xp.accelerate()  # doctest: +SKIP
    >>> import dask.array
    >>> isinstance(dask.array.ones(3), xp.Array)  # doctest: +SKIP
    True
    """
    global _accelerated
    if _accelerated:
        return
    importlib.import_module("lazyops.da.repeating").install()
    _accelerated = True
    if setting("strict-memory") is None:
        dask.config.set({"lazyops.strict-memory": False})
    when_imported({"xarray": lambda xarray: xarray.set_options(chunk_manager="lazyops")})
    dask.config.set({"distributed.client.preload": [*dask.config.get("distributed.client.preload", ()), __name__]})
    if (client := active_client()) is not None:
        if client.asynchronous:
            client.loop.add_callback(dask_setup, client)
        else:
            client.sync(dask_setup, client)


async def dask_setup(client: Any) -> None:
    """Accelerate a Client's workers, those that join later too. Dask calls this for each new Client."""
    from distributed import WorkerPlugin

    class Accelerate(WorkerPlugin):
        name, idempotent = "lazyops-accelerate", True

        def setup(self, worker: object) -> None:
            accelerate()

    await client.register_plugin(Accelerate())


def load_ipython_extension(shell: object) -> None:
    """Serve `%load_ext lazyops`."""
    accelerate()


def pytest_configure() -> None:
    """Serve `pytest -p lazyops`."""
    accelerate()
