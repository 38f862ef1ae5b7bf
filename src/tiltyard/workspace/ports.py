"""Which TCP ports are being listened on, and by which of the commands that Tiltyard started. Linux only."""

import contextlib
import os
import re
import socket
import struct
import sys
from collections.abc import Collection
from functools import cache
from pathlib import Path

from tiltyard.workspace.reaper import MARK

# From linux/sock_diag.h and linux/inet_diag.h. Reading /proc/net/tcp is far slower.
_NETLINK_SOCK_DIAG, _BY_FAMILY, _DUMP_REQUEST, _LISTENING = 4, 20, 0x301, 1 << 10
_REQUEST = struct.Struct("=IHHIIBBxxI48x")
_HEADER = struct.Struct("=IH10x")
_ERROR = 2
_PORT_AT, _INODE_AT = 4, 68
_MARK = re.compile(rf"(?:^|\0){MARK}=([^\0]+)".encode())


@cache
def can_watch_ports() -> bool:
    try:
        return sys.platform == "linux" and listeners() is not None
    except OSError:
        return False


def listeners() -> dict[int, int]:
    """The port of each listening socket, by its inode."""
    found = {}
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        for family in (socket.AF_INET, socket.AF_INET6):
            kernel.send(
                _REQUEST.pack(
                    _REQUEST.size, _BY_FAMILY, _DUMP_REQUEST, 0, 0, family, socket.IPPROTO_TCP, _LISTENING
                )
            )
            reply, kind = b"", _BY_FAMILY
            while kind == _BY_FAMILY:
                reply = reply or kernel.recv(1 << 16)
                length, kind = _HEADER.unpack_from(reply)
                body, reply = reply[_HEADER.size : length], reply[(length + 3) & ~3 :]
                if kind == _BY_FAMILY:
                    found[struct.unpack_from("=I", body, _INODE_AT)[0]] = struct.unpack_from(
                        "!H", body, _PORT_AT
                    )[0]
            if kind == _ERROR and family == socket.AF_INET:
                raise OSError("The kernel does not list its sockets.")
    return found


def marks_of(inodes: Collection[int]) -> dict[int, str]:
    """For those of these sockets that a command of any Tiltyard holds, that command's mark."""
    wanted = {f"socket:[{inode}]": inode for inode in inodes}
    found = {}
    for pid, mark in _marked_processes().items() if wanted else ():
        with contextlib.suppress(OSError):
            for descriptor in os.scandir(f"/proc/{pid}/fd"):
                with contextlib.suppress(OSError):
                    if inode := wanted.get(os.readlink(descriptor)):  # noqa: PTH115
                        found[inode] = mark
    return found


def is_given_by_chance(port: int) -> bool:
    """Whether the system hands it to programs that ask for any free port."""
    low, high = map(int, Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split())
    return low <= port <= high


def _marked_processes() -> dict[int, str]:
    """One that has shed its environment has its parent's mark."""
    marks, parents = {}, {}
    for pid in (int(entry.name) for entry in os.scandir("/proc") if entry.name.isdigit()):
        with contextlib.suppress(OSError, IndexError):
            parents[pid] = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
            if mark := _MARK.search(Path(f"/proc/{pid}/environ").read_bytes()):
                marks[pid] = os.fsdecode(mark[1])
    while heirs := {
        pid: marks[parent] for pid, parent in parents.items() if parent in marks and pid not in marks
    }:
        marks |= heirs
    return marks
