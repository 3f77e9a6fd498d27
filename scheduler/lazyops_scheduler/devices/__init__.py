"""Where chunks are kept: in NumPy arrays on the host, or in CuPy arrays on a GPU. Importing this imports no CuPy."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from lazyops_scheduler.devices.base import Device, Gpu, Span
from lazyops_scheduler.devices.cuda import CudaDevice, gpu_count, gpu_of
from lazyops_scheduler.devices.host import Host

__all__ = ["HOST", "Device", "Gpu", "Span", "free_bytes", "gpu_count", "holding", "is_name", "named"]

HOST: Device = Host()
_NAME = re.compile(r"cpu|cuda:(0|[1-9][0-9]{0,3})")
_KNOWN: dict[str, Device] = {HOST.name: HOST}


def is_name(text: str) -> bool:
    """Return whether text names a device, be it present on this machine or not."""
    return _NAME.fullmatch(text) is not None


def named(name: str) -> Device:
    """Return the one object for a device. Nothing is asked of the device until it is used."""
    return _KNOWN.get(name) or _KNOWN.setdefault(name, CudaDevice(name))


def free_bytes(names: Iterable[str]) -> int:
    """Return the least memory that is free on any of some GPUs, or raise DeviceError if one cannot be used."""
    return min(device.free_bytes() for device in map(named, names) if isinstance(device, Gpu))


def holding(array: Any) -> Device:
    """Return the device that holds an array. Whatever is not a device's array counts as the host's."""
    if isinstance(array, np.ndarray):
        return HOST
    if (number := gpu_of(array)) is not None:
        return named(f"cuda:{number}")
    return next((device for device in list(_KNOWN.values()) if device.holds(array)), HOST)
