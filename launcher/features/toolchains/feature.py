"""The lines that give a command private caches, and its tools' settings."""

import os
from collections.abc import Iterator
from shlex import quote

from launcher.base import files
from launcher.features.toolchains import tool_settings
from launcher.model import environment
from launcher.model.feature import Feature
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
    with open(os.path.join(os.path.dirname(__file__), "../git" if name == "git.sh" else "", name), "rb") as file:
        lines = map(str.lstrip, file.read().decode().split("\n"))
    return "\n".join([line for line in lines if line and line[:2] != "# "])


def _caches(launch: Launch) -> Iterator[str]:
    """One that the user has pointed somewhere writable is left alone."""
    host = launch.host
    own = {name: host.disk.real(path) for name in CACHES if os.path.isabs(path := launch.variable(name)[0] or "")}
    for name, folder in CACHES.items():
        if not (name in own and launch.access.can_write(own[name])):
            yield f'export {name}="$_sbx/{folder}"'


def _use_copy(tool: tool_settings.Tool, original: str) -> str:
    """Only where the original is hidden. The scripts beside this file see to the copies that have no line here."""
    copy = f'"$_here/{tool.copy}"'
    uses = [f"export {name}={copy}" for name in tool.variables]
    if tool.copy.startswith("uv/"):  # UV_CONFIG_FILE would keep uv from reading the project's own settings
        uses.append('export XDG_CONFIG_DIRS="$_here:${XDG_CONFIG_DIRS:-/etc/xdg}"')
    if tool.copy.startswith("."):  # no variable names it, but a hidden home folder takes new entries
        uses.append(f"ln -s {copy} {quote(original)} 2>/dev/null")
    return f"[ -s {quote(original)} ] || {{ {'; '.join(uses)}; }}" if uses else ""


def _private_folder(launch: Launch) -> Iterator[str]:
    """The folder with the scripts beside this file and the copies of tools' settings, and the variables that lead to it."""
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


FEATURE = Feature(prologue=lambda plan: _private_folder(plan.innermost.launch))
