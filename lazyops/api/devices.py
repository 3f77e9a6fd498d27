"""Devices. A device is named by a string."""

from __future__ import annotations

from typing import Any, TypeAlias

from lazyops.ir.errors import DeviceError
from lazyops.ir.node import CPU, Node

Device: TypeAlias = str

_DLPACK_CPU = 1


def available() -> tuple[Device, ...]:
    """Return the devices on which arrays can be computed."""
    return (CPU,)


def resolve(op: str, device: Any, default: Device = CPU) -> Device:
    """Return the checked name of a device, or the default for None."""
    if device is None:
        return default
    if not isinstance(device, str) or device not in available():
        raise DeviceError(f"{op}: there is no device {device!r}. The devices are {', '.join(available())}.")
    return device


def moved(op: str, node: Node, device: Any) -> Node:
    """Return the array on a device, or where it is for None."""
    resolve(op, device)
    return node


def dlpack_code(device: Device) -> tuple[int, int]:
    """Return DLPack's type and number for a device."""
    return _DLPACK_CPU, 0
