"""The script that Claude Code runs inside the sandbox before each command, to keep daily work working.

None of this goes in the settings' `env`, which hooks and MCP servers get too: they run outside the sandbox, and must
not take code from a folder that commands can write. The script's text shows in `ps`, so it holds no secret.
"""

import os
from collections.abc import Iterable, Iterator

from launcher.base import files, paths
from launcher.base.terminal import quote
from launcher.claude import variables
from launcher.host import tool_settings
from launcher.model import access, environment
from launcher.model.launch import Launch

CACHES = {
    "XDG_CACHE_HOME": "xdg",
    "PRE_COMMIT_HOME": "xdg/pre-commit",
    "npm_config_cache": "npm",
    "PIP_CACHE_DIR": "pip",
    "UV_CACHE_DIR": "uv",
    "YARN_CACHE_FOLDER": "yarn",
    "GOCACHE": "go",
}
REGISTRY_WORDS = ("INDEX", "REGISTRY", "GOPROXY")


def _shipped(name: str) -> str:
    """Without indents and comments: it shares one argument of 128 KiB with the command and the sandbox's mounts."""
    with open(os.path.join(os.path.dirname(__file__), "inside", name), "rb") as file:
        lines = map(str.lstrip, file.read().decode().split("\n"))
    return "\n".join([line for line in lines if line and line[:2] != "# "])


def _caches(launch: Launch) -> Iterator[str]:
    """One that the user has pointed somewhere writable is left alone."""
    host = launch.host
    own = {name: host.disk.real(path) for name in CACHES if os.path.isabs(path := launch.variable(name)[0] or "")}
    writable = access.writable(launch) if own else ()
    for name, folder in CACHES.items():
        if not (name in own and any(paths.within(own[name], path) for path in writable)):
            yield f'export {name}="$_sbx/{folder}"'


def _use_copy(tool: tool_settings.Tool, original: str) -> str:
    """Only where the original is hidden. The scripts of inside/ see to the copies that have no line here."""
    copy = f'"$_here/{tool.copy}"'
    uses = [f"export {name}={copy}" for name in tool.variables]
    if tool.copy.startswith("uv/"):  # UV_CONFIG_FILE would keep uv from reading the project's own settings
        uses.append('export XDG_CONFIG_DIRS="$_here:${XDG_CONFIG_DIRS:-/etc/xdg}"')
    if tool.copy.startswith("."):  # no variable names it, but a hidden home folder takes new entries
        uses.append(f"ln -s {copy} {quote(original)} 2>/dev/null")
    return f"[ -s {quote(original)} ] || {{ {'; '.join(uses)}; }}" if uses else ""


def _private_folder(launch: Launch) -> Iterator[str]:
    """The folder with the scripts of inside/ and the copies of tools' settings, and the variables that lead to it."""
    host = launch.host
    copies = list(tool_settings.copies(host.env))
    texts = {name: _shipped(name) for name in ("shared.sh", "git.sh", "stores.sh")}
    texts |= {tool.copy: text for tool, _, text in copies}
    words = " ".join(quote(word) for word in (host.project.root, *(word for pair in texts.items() for word in pair)))
    yield f'_sbx="${{TMPDIR:-/tmp}}/sbx-{files.digest(os.fsencode(host.project.root))[:8]}"'
    yield f'_here="$_sbx/{os.path.basename(host.session)[:12]}"'
    yield f'[ -d "$_here" ] || /bin/sh -c {quote(_shipped("first.sh"))} sh "$_here" {words} 2>/dev/null'
    yield _shipped("each.sh")
    yield from (_use_copy(tool, original) for tool, original, _ in copies)
    for name in environment.hidden(launch):  # without its registry, a tool would ask the public one
        if "://" in (value := launch.variable(name)[0] or "") and any(word in name.upper() for word in REGISTRY_WORDS):
            yield (
                f"export {name}={quote(tool_settings.public(value))}" if name.isascii() and name.isidentifier() else ""
            )
    yield from _caches(launch)
    yield "unset _sbx _here"


def script(launch: Launch, links: Iterable[tuple[str, str]], stale: Iterable[str] = ()) -> str:
    """`stale` names variables that a supervisor has and this launch has not."""
    host, lines = launch.host, []
    if names := [name for name in stale if name.isascii() and name.isidentifier()]:
        lines.append(f"unset {' '.join(names)}")
    for link, target in links:
        make = f"ln -s {quote(target)} {quote(link)}"
        lines.append(
            f"[ -L {quote(link)} ] || [ -e {quote(link)} ] || {{ {make} || {{ mkdir -p {quote(os.path.dirname(link))} && {make}; }}; }} 2>/dev/null"
        )
    # An excluded command gets this script too, outside the sandbox.
    lines += ['if [ -n "${SANDBOX_RUNTIME-}" ]; then', *_private_folder(launch), "fi"]
    own = launch.config.profile.env.get(variables.ENV_FILE) or launch.written(variables.ENV_FILE)
    if own and own.isprintable() and not paths.within(own, host.folders.state):
        lines.append(f"if [ -r {quote(own)} ]; then . {quote(own)}; fi")
    return "\n".join(lines) + "\n"
