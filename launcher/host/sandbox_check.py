"""Start the sandbox once, around nothing, to see that it can. A launch does this first, so it imports almost nothing."""

import os
import select

BWRAP = "--ro-bind / / --dev /dev --unshare-user --unshare-pid --unshare-net --die-with-parent".split()
# Claude Code's seccomp helper makes a second user namespace inside bubblewrap's, which AppArmor can forbid by itself.
NEST = "! command -v unshare >/dev/null || exec unshare --user --map-root-user true"
MACOS = ["/usr/bin/sandbox-exec", "-p", "(version 1)(allow default)", "/usr/bin/true"]
SECONDS = 5


def bubblewrap(program: str, proc: bool = True, script: str = NEST) -> list[str]:
    """Without `proc`, the sandbox mounts no /proc of its own."""
    return [program, *BWRAP, *(("--proc",) if proc else ("--bind", "/proc")), "/proc", "/bin/sh", "-c", script]


class Trial:
    """`subprocess` would cost more to import than this takes to run."""

    def __init__(self, argv: list[str]) -> None:
        self.argv = argv
        self._reader, writer = os.pipe()
        actions = [(os.POSIX_SPAWN_DUP2, writer, 1), (os.POSIX_SPAWN_DUP2, writer, 2)]
        self._pid, self._said = 0, b""
        try:
            self._pid = os.posix_spawn(argv[0], argv, {}, file_actions=actions)
        except OSError as error:
            self._said = os.fsencode(f"{argv[0]}: {error.strerror}")
        os.close(writer)

    def _failed(self) -> bool:
        try:
            return not self._pid or os.waitpid(self._pid, 0)[1] != 0
        except ChildProcessError:  # whoever started us ignores SIGCHLD, so only its words tell
            return bool(self._said)

    def complaint(self) -> str | None:
        """Wait for it. None if it worked."""
        with open(self._reader, "rb", buffering=0) as pipe:
            while len(self._said) < 4096 and select.select([pipe], [], [], SECONDS)[0]:
                if not (more := pipe.read(4096)):
                    said = self._said.decode(errors="replace").strip() or f"{self.argv[0]} failed"
                    return said if self._failed() else None
                self._said += more
        os.kill(self._pid, 9)
        self._failed()
        return f"{self.argv[0]} did not finish"


_early: list[Trial] = []


def begin(platform: str) -> None:
    """Let the likeliest trial run while Python imports the rest. Its path is the system's, so no project supplies it."""
    _early.append(Trial(MACOS if platform == "darwin" else bubblewrap("/usr/bin/bwrap")))


def run(argv: list[str]) -> str | None:
    return (_early.pop() if _early and _early[0].argv == argv else Trial(argv)).complaint()


def settle() -> None:
    """Wait for an early trial that was not needed, or Claude Code would inherit it as a child."""
    while _early:
        _early.pop().complaint()
