"""A script that makes a network with nothing but loopback, or runs a command inside one.

    namespace.py hold FD...      lasts until its standard input ends
    namespace.py enter PID COMMAND...

Each FD listens in the machine's own network. Connections to it are passed on to the same port
inside, so that an address means the same on both sides. Measured requests are sent from inside.
"""

import fcntl
import os
import socket
import struct
import sys
import threading
from contextlib import suppress
from pathlib import Path

_SET_INTERFACE_FLAGS, _UP = 0x8914, 0x1


def hold(listeners: list[socket.socket]) -> None:
    user, group = os.geteuid(), os.getegid()
    try:
        os.unshare(os.CLONE_NEWNET)
    except PermissionError:
        # Any user may make one inside a user namespace, where the system allows those.
        os.unshare(os.CLONE_NEWUSER | os.CLONE_NEWNET)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    with socket.socket() as control:
        fcntl.ioctl(control, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    for listener in listeners:
        threading.Thread(target=_accept, args=(listener,), daemon=True).start()
    print("ready", flush=True)
    sys.stdin.read()


def enter(holder: str, command: list[str]) -> None:
    for kind in ("user", "net"):
        theirs = Path(f"/proc/{holder}/ns/{kind}")
        if not theirs.samefile(f"/proc/self/ns/{kind}"):
            with theirs.open() as handle:
                os.setns(handle)
    os.execv(command[0], command)


def _accept(listener: socket.socket) -> None:
    while True:
        threading.Thread(target=_relay, args=(listener.accept()[0],), daemon=True).start()


def _relay(outside: socket.socket) -> None:
    with suppress(OSError), outside, socket.create_connection(outside.getsockname()) as inside:
        onward = threading.Thread(target=_copy, args=(outside, inside), daemon=True)
        onward.start()
        _copy(inside, outside)
        onward.join()


def _copy(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(2**16):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)


if __name__ == "__main__":
    try:
        if sys.argv[1] == "hold":
            hold([socket.socket(fileno=int(each)) for each in sys.argv[2:]])
        else:
            enter(sys.argv[2], sys.argv[3:])
    except OSError as error:
        sys.exit(error.strerror)
