"""Start one helper: enclosed, as it is, or not at all."""

import _signal  # type: ignore[import-not-found]  # `signal` and `socket` take milliseconds to wrap these in enums
import _socket
import os
import select
import sys

from . import Limits, linux, macos, places, ties

BLOCK = 2  # the one status by which a hook stops what it guards
GUARDS = ("PreToolUse", "PermissionRequest", "UserPromptSubmit", "UserPromptExpansion", "ConfigChange")
NOT_RUNNABLE = (126, 127)
FAILED = "failed-helpers"
CACHES = ("XDG_CACHE_HOME", "npm_config_cache", "UV_CACHE_DIR", "PIP_CACHE_DIR", "GOCACHE")
PASSED_ON = (_signal.SIGHUP, _signal.SIGINT, _signal.SIGQUIT, _signal.SIGTERM)
IGNORED_BY_PYTHON = (_signal.SIGPIPE, _signal.SIGXFSZ)


def _quoted(text: str) -> str:
    return "'" + text.replace("'", "'\\''") + "'"


def _peek() -> str:
    """The start of the helper's input, which stays there for the helper."""
    try:
        ready = select.select([0], [], [], 1)[0]
        return os.fsdecode(_socket.socket(fileno=os.dup(0)).recv(1 << 14, _socket.MSG_PEEK)) if ready else ""
    except OSError:
        return ""


def _field(text: str, name: str) -> str:
    return text.partition(f'"{name}":')[2].lstrip('"').partition('"')[0].rstrip(",")


def _pipe(content: bytes = b"") -> tuple[int, int]:
    reader, writer = os.pipe()
    os.write(writer, content)
    return reader, writer


def _enclosed(limits: Limits, command: str, online: bool, scripts: list[str], transcript: str) -> int | None:
    """Its exit status, or None if the enclosure did not start."""
    env = {name: value for name, value in os.environ.items() if name not in limits.variables}
    shown, writable = places.own(limits, env, scripts, transcript)
    env |= {"TMPDIR": writable[0], **{name: f"{writable[0]}/{name}" for name in CACHES}}
    layers = places.layers(limits, shown, writable)
    (started, tell_started), (about, tell_about) = _pipe(), _pipe()
    if limits.sandbox == macos.SANDBOX:
        argv, given = macos.command(layers, [*places.protected(limits, False)], online), [tell_started]
    else:
        rules, end = _pipe(linux.seccomp(os.uname().machine))
        os.close(end)
        argv = linux.command(limits, layers, online, ["--info-fd", "32", "--seccomp", "31"])
        given = [tell_started, rules, tell_about]
    moves: list[tuple[int, ...]] = [(os.POSIX_SPAWN_DUP2, old, new) for new, old in enumerate(given, 30)]
    moves += [(os.POSIX_SPAWN_DUP2, 30, 9), (os.POSIX_SPAWN_CLOSE, 30)]
    argv += ["/bin/sh", "-c", 'printf x >&9; exec /bin/sh -c "$1" 9>&-', "sh", command]
    _signal.pthread_sigmask(_signal.SIG_BLOCK, PASSED_ON)
    pid = group = os.posix_spawn(
        argv[0], argv, env, file_actions=moves, setsid=True, setsigmask=(), setsigdef=IGNORED_BY_PYTHON
    )
    for descriptor in (tell_started, tell_about):
        os.close(descriptor)
    if is_running := os.read(started, 1):
        group = int(_field(os.read(about, 4096).decode().replace(" ", ""), "child-pid").strip(",\n}") or pid)

    def pass_on(number: int, _: object) -> None:
        try:
            os.killpg(group, number)
        except OSError:
            pass

    for number in PASSED_ON:
        _signal.signal(number, pass_on)
    _signal.pthread_sigmask(_signal.SIG_UNBLOCK, PASSED_ON)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return None if not is_running else status if status >= 0 else 128 - status


def _complain(limits: Limits, name: str, what: str) -> None:
    shown = (
        name
        if name.replace("/", "").replace(".", "").replace("-", "").replace("_", "").isalnum()
        else _quoted(ascii(name)[1:-1])
    )
    print(f"sbx-claude: {shown} {what}; `sbx-claude sbx allow helper {shown}` lets it out", file=sys.stderr)
    with open(f"{limits.session}/{FAILED}", "a", errors="replace") as file:
        file.write(shown + "\n")


def run(limits: Limits, command: str) -> int:
    search = ties.Search(os.environ, os.getcwd(), limits.editable)
    words = next(ties.commands(command), [])
    server = next((name for name, argv in limits.servers if [*map(search.expanded, argv)] == words), "")
    whole = f"{limits.prefix} {_quoted(command)}" if limits.prefix else command
    tied = [search.tie(text) for text in (command, limits.prefix)]
    is_trusted = ties.is_named(command, server, limits.trusted)
    if is_trusted or not (any(tied) or limits.enclose == "all"):
        if not is_trusted:  # or a command could put a program of that name first
            folders = os.environ.get("PATH", os.defpath).split(os.pathsep)
            os.environ["PATH"] = os.pathsep.join(folder for folder in folders if not search.is_editable(folder))
        for number in IGNORED_BY_PYTHON:
            _signal.signal(number, _signal.SIG_DFL)
        os.execv("/bin/sh", ["sh", "-c", whole])
    given, name = _peek(), server or ties.name_of(command)
    online = ties.is_named(command, server, limits.online)
    try:
        status = _enclosed(limits, whole, online, search.scripts, _field(given, "transcript_path"))
    except OSError as error:
        print(f"sbx-claude: {error}", file=sys.stderr)
        status = None
    if status is None or (status in NOT_RUNNABLE and _field(given, "hook_event_name") in GUARDS):
        _complain(limits, name, "cannot start with the limits of `!`")
        return 1 if _field(given, "stop_hook_active") == "true" else BLOCK  # a Stop hook would block for ever
    if status not in (0, BLOCK) and status - 128 not in PASSED_ON:
        _complain(limits, name, "failed with the limits of `!`" + " and no network" * (not online))
    return status
