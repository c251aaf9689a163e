"""The paths of one helper's enclosure, as they are when it starts."""

from __future__ import annotations

import os

from . import GLOB, Limits, entries, within

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping

# What stands in for a protected file that is absent, so that there is something to mount on. The session's end removes it.
PLACEHOLDERS = {".mcp.json": '{"mcpServers": {}}\n', "commondir": ".", "config.worktree": ""}


def _matches(pattern: str) -> list[str]:
    if GLOB.isdisjoint(pattern) or os.path.lexists(pattern):
        return [pattern]
    if pattern.endswith("/.*") and GLOB.isdisjoint(pattern[:-1]):
        return [path for path in entries(pattern[:-3]) if path.startswith(pattern[:-1]) and not os.path.islink(path)]
    head, star, tail = pattern.partition("/*/")
    if star and GLOB.isdisjoint(head + tail):  # the route's own patterns do without `glob`, which is slow to import
        return [os.path.realpath(f"{entry}/{tail}") for entry in entries(head) if os.path.lexists(f"{entry}/{tail}")]
    from glob import glob

    folder, name = os.path.split(pattern)
    found = glob(pattern, recursive=True) + (glob(f"{folder}/.{name}", recursive=True) if name[0] == "*" else [])
    return [os.path.realpath(path) for path in found]


def own(limits: Limits, env: Mapping[str, str], scripts: list[str], transcript: str) -> tuple[list[str], list[str]]:
    """What this helper may read, and write, beyond what `!` may."""
    config, real = limits.config_dir, os.path.realpath
    shown = [real(path) for path in (*scripts, env.get("CLAUDE_PLUGIN_ROOT", "")) if os.path.isabs(path)]
    shown += [
        folder for folder in map(os.path.dirname, shown) if folder.startswith(config + "/") and "/plugins" not in folder
    ]
    shown = [path for path in shown if not within(path, limits.stores) and not within(config, [path])]
    if os.path.isabs(transcript) and within(real(transcript), [real(f"{config}/projects")]):
        shown += [real(transcript), real(transcript).removesuffix(".jsonl")]
    writable = [f"{limits.session}/tmp"]
    os.makedirs(writable[0], exist_ok=True)
    if (data := real(env.get("CLAUDE_PLUGIN_DATA") or "/")).startswith(real(f"{config}/plugins/data") + "/"):
        writable.append(data)
    if (script := real(env.get("CLAUDE_ENV_FILE") or "/")).startswith(real(f"{config}/session-env") + "/"):
        os.close(os.open(script, os.O_WRONLY | os.O_CREAT, 0o600))
        writable.append(script)
    return shown, writable


def layers(limits: Limits, shown: list[str], writable: list[str]) -> list[tuple[str, str]]:
    """Each path with `hide`, `show` or `write`, a folder before what it holds. Those that change nothing are left out."""
    modes = {path: "hide" for pattern in limits.hidden for path in _matches(pattern)}
    modes |= {path: "show" for pattern in limits.shown for path in _matches(pattern)} | dict.fromkeys(shown, "show")
    modes |= dict.fromkeys((*limits.writable, *writable), "write")
    found, above = [], [("", "show")]
    for path in sorted(modes, key=lambda path: path + "/"):
        while not path.startswith(above[-1][0] + "/"):
            above.pop()
        mode, outer = modes[path], above[-1][1]
        changes = mode != outer and (mode, outer) != ("show", "write")
        # Each was real at launch. A link that has appeared since would lead a mount somewhere else.
        if changes and os.path.exists(path) and (mode == "hide" or os.path.realpath(path) == path):
            found.append((path, mode))
            above.append((path, mode))
    return found


def make_placeholders(projects: list[str], git_dirs: list[str], writable: list[str]) -> None:
    needed = [f"{top}/{name}" for top in projects for name in (".claude", ".mcp.json")]
    needed += [f"{top}/{name}" for top in git_dirs for name in ("hooks", "commondir", "config.worktree")]
    for path in needed:
        if within(path, writable) and os.path.realpath(path) == path:
            _make(path)


def _make(path: str) -> None:
    try:
        if (text := PLACEHOLDERS.get(os.path.basename(path))) is None:
            os.mkdir(path)
        else:
            with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o444), "w") as file:
                file.write(text)
    except OSError:  # it is there, or no helper could make it either
        pass


def protected(limits: Limits, mounted: bool) -> Iterator[tuple[str, bool]]:
    """Each path with whether it is writable. Claude Code reads .claude/ live, so no new entry may appear there."""
    projects = [*limits.projects, *(tree for top in limits.projects for tree in entries(f"{top}/.claude/worktrees"))]
    git_dirs = [*limits.git_dirs, *(each for top in limits.git_dirs for each in entries(f"{top}/worktrees"))]
    if mounted:
        make_placeholders(projects, limits.git_dirs, limits.writable)
    closed = [f"{top}/{name}" for top in projects for name in limits.in_project]
    closed += [f"{top}/{name}" for top in git_dirs for name in limits.in_git]
    closed += [f"{top}/.git" for top in projects if not os.path.isdir(f"{top}/.git")]
    closed += [f"{inner}/.git" for top in projects for inner in entries(top) if os.path.lexists(f"{inner}/.git")]
    near = (
        each
        for each in limits.protected
        if within(each, limits.writable) or any(within(w, [each]) for w in limits.writable)
    )
    closed += [path for pattern in near for path in _matches(pattern)]
    yield from ((path, False) for path in closed)
    yield f"{limits.session}/tmp", True
    for path in (path for top in projects for path in entries(f"{top}/.claude")):
        if (
            os.path.isdir(path)
            and not os.path.islink(path)
            and path not in closed
            and not within(path, limits.protected)
        ):
            yield path, True
