"""The enclosure as bubblewrap's arguments.

There are two of them, one inside the other. The outer one hides and shows. The inner one protects paths in the project,
which a running command could swap for links: whatever such a link leads to is by then hidden, or read-only.
"""

import os

from . import Limits, places, within

# The number by which seccomp knows each machine, and its socket, socketpair, clone and unshare calls.
MACHINES = {"x86_64": (0xC000003E, 41, 53, 56, 272), "aarch64": (0xC00000B7, 198, 199, 220, 97)}
IO_URING_SETUP, CLONE3, X32 = 425, 435, 0x40000000
AF_UNIX, AF_VSOCK, SOCK_STREAM, SOCK_SEQPACKET, CLONE_NEWUSER = 1, 40, 1, 5, 0x10000000
LOAD, AND, IF_EQUAL, IF_AT_LEAST, IF_ANY_BIT, RETURN = 0x20, 0x54, 0x15, 0x35, 0x45, 0x06
CALL, MACHINE, FIRST, SECOND = 0, 4, 16, 24
ENDS = {"allow": 0x7FFF0000, "refuse": 0x50001, "absent": 0x50026}  # EPERM, ENOSYS


def seccomp(machine: str) -> bytes:
    """As in Claude Code's sandbox: no way to a Unix socket of the host's, and no user namespace."""
    number, socket, pair, clone, unshare = MACHINES[machine]
    # Each step is a label, an operation, its operand, and where to go if it holds and if not.
    steps = [
        ("", LOAD, MACHINE, "", ""), ("", IF_EQUAL, number, "", "refuse"),
        ("", LOAD, CALL, "", ""), ("", IF_AT_LEAST, X32, "refuse", ""),
        ("", IF_EQUAL, IO_URING_SETUP, "absent", ""), ("", IF_EQUAL, CLONE3, "absent", ""),
        ("", IF_EQUAL, socket, "socket", ""), ("", IF_EQUAL, pair, "pair", ""),
        ("", IF_EQUAL, clone, "clone", ""), ("", IF_EQUAL, unshare, "clone", "allow"),
        ("clone", LOAD, FIRST, "", ""), ("", IF_ANY_BIT, CLONE_NEWUSER, "refuse", "allow"),
        ("socket", LOAD, FIRST, "", ""), ("", IF_EQUAL, AF_UNIX, "refuse", ""), ("", IF_EQUAL, AF_VSOCK, "refuse", "allow"),
        # One end of a datagram pair could send to any path.
        ("pair", LOAD, SECOND, "", ""), ("", AND, 0xF, "", ""),
        ("", IF_EQUAL, SOCK_STREAM, "allow", ""), ("", IF_EQUAL, SOCK_SEQPACKET, "allow", "refuse"),
        *((label, RETURN, value, "", "") for label, value in ENDS.items()),
    ]  # fmt: skip
    labels = {step[0]: at for at, step in enumerate(steps)}
    return b"".join(
        bytes([operation, 0, *(labels[jump] - at - 1 if jump else 0 for jump in jumps)]) + operand.to_bytes(4, "little")
        for at, (_, operation, operand, *jumps) in enumerate(steps)
    )


def _outer(limits: Limits, layers: list[tuple[str, str]]) -> list[str]:
    options = ["--die-with-parent", "--ro-bind", "/", "/", "--dev", "/dev", "--bind", "/proc", "/proc"]
    for path, mode in layers:
        if mode == "hide":
            options += ["--tmpfs", path] if os.path.isdir(path) else ["--ro-bind", "/dev/null", path]
        else:
            options += ["--bind" if mode == "write" else "--ro-bind", path, path]
    made: list[str] = []
    for link, target in sorted(dict(limits.links).items()):
        mode = next((mode for path, mode in reversed(layers) if within(link, [path])), "")
        if mode == "hide" and not within(link, made) and not any(within(path, [link]) for path, _ in layers):
            options += ["--symlink", target, link]
            made.append(link)
    return options


def _inner(limits: Limits, layers: list[tuple[str, str]]) -> list[str]:
    tops = [path for path, mode in layers if mode == "write"]
    wanted = {os.path.realpath(path): free for path, free in places.protected(limits, True) if os.path.exists(path)}
    options: list[str] = []
    pinned: set[str] = set()
    for path in sorted(wanted):
        mode = next((mode for outer, mode in reversed(layers) if within(path, [outer])), "")
        closed = [outer for outer in wanted if outer != path and within(path, [outer])]
        is_closed = bool(closed) and not wanted[max(closed, key=len)]
        if (mode == "write" or any(within(top, [path]) for top in tops)) and wanted[path] == is_closed:
            # A mount point cannot be renamed, which keeps a new folder from taking the place of one above this.
            folder, above = os.path.dirname(path), list[str]()
            while within(folder, tops) and folder not in (*tops, *wanted, *pinned):
                above, folder = [folder, *above], os.path.dirname(folder)
            pinned.update(above)
            options += [word for each in above for word in ("--bind", each, each)]
            options += ["--bind" if wanted[path] else "--ro-bind", path, path]
    return options


def command(limits: Limits, layers: list[tuple[str, str]], online: bool, descriptors: list[str]) -> list[str]:
    """`descriptors` are options that name open files."""
    apart = ["--unshare-user", "--unshare-pid", "--unshare-ipc", *["--unshare-net"] * (not online), "--new-session"]
    inner = ["--die-with-parent", "--dev-bind", "/", "/", *_inner(limits, layers), *apart, "--cap-drop", "ALL"]
    return [
        limits.sandbox,
        *_outer(limits, layers),
        "--",
        limits.sandbox,
        *inner,
        "--proc",
        "/proc",
        *descriptors,
        "--",
    ]
