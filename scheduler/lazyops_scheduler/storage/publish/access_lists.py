"""The access control lists of files and folders, by name. Linux has them as attributes, and macOS's are not read."""

from __future__ import annotations

import ctypes
import os
import struct
import sys

ACL, _DEFAULT_ACL, WINDOWS_ACL = "system.posix_acl_access", "system.posix_acl_default", "discretionary"
_PROTECTED, _INHERITED = 0x1000, 0x10


def is_inherited(descriptor: bytes) -> bool:
    """Return whether a security descriptor of Windows holds only what a new file in the same folder would get."""
    control, start = struct.unpack_from("<2xH12xI", descriptor)
    if not start:  # There is no list, as on FAT.
        return True
    (count,), start = struct.unpack_from("<4xH", descriptor, start), start + 8
    for _ in range(count):
        flags, size = struct.unpack_from("<xBH", descriptor, start)
        if not flags & _INHERITED:
            return False
        start += size
    return not control & _PROTECTED


if sys.platform == "win32":
    _security = ctypes.WinDLL("advapi32", use_last_error=True)
    _DACL_INFORMATION, _LONGEST_DESCRIPTOR = 4, 2**16 + 20

    def lists_of(path: str) -> dict[str, bytes]:
        """Return a path's list, if somebody has given it one of its own."""
        buffer, size = ctypes.create_string_buffer(_LONGEST_DESCRIPTOR), ctypes.c_uint32()
        if not _security.GetFileSecurityW(path, _DACL_INFORMATION, buffer, len(buffer), ctypes.byref(size)):
            return {}
        descriptor = buffer.raw[: _security.GetSecurityDescriptorLength(buffer)]
        return {} if is_inherited(descriptor) else {WINDOWS_ACL: descriptor}

    def replace_lists(path: str, old: dict[str, bytes], new: dict[str, bytes]) -> None:
        """Give a path a list, if there is a new one."""
        if new and new != old and not _security.SetFileSecurityW(path, _DACL_INFORMATION, new[WINDOWS_ACL]):
            raise ctypes.WinError(ctypes.get_last_error())

else:

    def lists_of(path: str) -> dict[str, bytes]:
        """Return a path's lists."""
        try:
            return {name: os.getxattr(path, name) for name in os.listxattr(path) if name in (ACL, _DEFAULT_ACL)}
        except (AttributeError, OSError):  # Only Linux has these calls, and not on every file system.
            return {}

    def replace_lists(path: str, old: dict[str, bytes], new: dict[str, bytes]) -> None:
        """Give a path other lists than those that it has."""
        for name in old.keys() - new.keys():
            os.removexattr(path, name)
        for name, value in new.items():
            os.setxattr(path, name, value)
