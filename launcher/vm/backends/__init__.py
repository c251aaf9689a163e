"""The interface of a VM engine. One module a back end."""

import subprocess
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import ClassVar

from launcher.errors import Unavailable
from launcher.host import process
from launcher.host.facts import Binary, Disk
from launcher.paths import Folders
from launcher.vm.guest import Guest


class Backend(ABC):
    """An engine, seen from one project. An `instance` is one container or VM of that project."""

    program: ClassVar[str]
    install: ClassVar[str]  # how to get it
    revive: ClassVar[str]  # how to start it
    limits: ClassVar[str] = ""

    def __init__(self, path: str, env: Mapping[str, str], folders: Folders) -> None:
        self.path, self.env, self.folders = path, dict(env), folders

    @staticmethod
    def can_protect(path: str, disk: Disk) -> bool:
        """Whether it can make this path inside a share read-only."""
        return True

    @abstractmethod
    def check(self) -> None:
        """Raise unless the engine answers."""

    @abstractmethod
    def instances(self, name: str) -> dict[str, bool]:
        """The project's instances, and whether each is running."""

    @abstractmethod
    def instance_for(self, guest: Guest, claude: Binary) -> str:
        """The instance that this launch needs. Raises if one exists that must not be used."""

    @abstractmethod
    def start(self, guest: Guest, claude: Binary, instance: str) -> None:
        """Build, create and start whatever is missing. Safe to repeat after an interruption."""

    @abstractmethod
    def command(
        self, instance: str, argv: Sequence[str], *, terminal: bool = False, root: bool = False
    ) -> list[str]: ...

    @abstractmethod
    def stop(self, instance: str) -> None: ...

    @abstractmethod
    def discard(self, guest: Guest, claude: Binary) -> None:
        """Delete what can be built again, and keep the guest's home."""

    @abstractmethod
    def remove(self, name: str) -> None:
        """Delete everything, the home included."""

    def ask(self, *args: str, timeout: float = 60) -> process.Result:
        return process.capture([self.path, *args], self.env, timeout)

    def must(self, *args: str, doing: str, fix: str = "", timeout: float = 120) -> process.Result:
        result = self.ask(*args, timeout=timeout)
        if result.status != 0:
            raise Unavailable(f"{self.program} could not {doing}: {result.complaint}. {fix}".rstrip())
        return result

    def with_progress(self, argv: Sequence[str], doing: str, stdin: int = subprocess.DEVNULL) -> None:
        """For slow steps. Their output goes to standard error, since standard output is Claude Code's."""
        if subprocess.call(argv, env=self.env, stdin=stdin, stdout=sys.stderr) != 0:
            raise Unavailable(
                f"{self.program} could not {doing}. Mend what it reports above, and run the same command again"
            )

    def script(self, instance: str, text: str | bytes, *, root: bool = False, timeout: float = 120) -> process.Result:
        """Run shell text in the guest. It travels on standard input, so it may hold secrets."""
        feed = text.encode(errors="surrogateescape") if isinstance(text, str) else text
        return process.capture(
            self.command(instance, ["/bin/sh"], root=root), self.env, timeout, b"{\n" + feed + b"\n} </dev/null\n"
        )


def kind(name: str) -> type[Backend]:
    found: type[Backend] = import_module(f"launcher.vm.backends.{name}").BACKEND
    return found


def connect(name: str, env: Mapping[str, str], folders: Folders, root: str) -> Backend:
    backend = kind(name)
    path = process.which(backend.program, env, root, folders.home)
    if not path:
        raise Unavailable(f"the vm route needs `{backend.program}`, which is not on PATH. {backend.install}")
    return backend(path, env, folders)
