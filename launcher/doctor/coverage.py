"""Whether typing `claude` reaches the launcher, and what still goes around it."""

import os
from collections.abc import Iterator

from launcher import shell
from launcher.base import files, process
from launcher.doctor import Check
from launcher.host import binary
from launcher.model.plan import Plan

EDITORS = {"linux": ".config/{}/User/settings.json", "macos": "Library/Application Support/{}/User/settings.json"}
WRAPPER = "sbx-claude-wrap"


def alias(plan: Plan) -> Iterator[Check]:
    """Asks a new interactive shell, since a later line in a start-up file can take the name back."""
    host = plan.launch.host
    program, fix = host.env.get("SHELL", ""), "Run `sbx-claude sbx setup`, and remove any later alias for claude."
    borrowed = process.from_project(program, host.project.root, host.home)
    if os.path.basename(program) not in shell.COMPLETIONS or borrowed:
        yield Check("alias", "warn", f"Cannot tell what `claude` means in the shell {program or '(unset)'}", fix)
        return
    flags = "-lic" if host.platform == "macos" else "-ic"  # a Mac's terminal starts login shells
    output = process.capture([program, flags, "echo sbx-answer; type claude"], host.env, 15).text
    answer = output.rpartition("sbx-answer")[2]
    path = answer.strip().partition(" is ")[2].partition("\n")[0]
    is_program = path.startswith("/")
    if binary.is_ours(path) if is_program else "sbx-claude" in answer:
        yield Check("alias", "pass", "Typing `claude` reaches the launcher")
    else:
        meaning = answer.strip().partition("\n")[0] or "the shell does not know it"
        yield Check("alias", "warn", f"Typing `claude` does not reach the launcher: {meaning}", fix)


def scripts(plan: Plan) -> Iterator[Check]:
    first = next(process.on_path("claude", plan.launch.host.env), None)
    if first and not binary.is_ours(first):
        yield Check(
            "bypass-scripts", "warn", f"Scripts that call `claude` get {first}", "Run `sbx-claude sbx setup --shim`."
        )
    else:
        yield Check("bypass-scripts", "pass", "Scripts that call `claude` do not get around the launcher")


def editors(plan: Plan) -> Iterator[Check]:
    host = plan.launch.host
    places = (os.path.join(host.home, EDITORS[host.platform].format(name)) for name in ("Code", "Cursor", "VSCodium"))
    uncovered = [
        path for path in places if os.path.isdir(os.path.dirname(path)) and WRAPPER.encode() not in files.peek(path)
    ]
    key, message = "claudeCode.claudeProcessWrapper", "This editor's extension starts Claude Code itself"
    fix = f"Set it to {os.path.join(os.path.dirname(shell.launcher_path()), WRAPPER)}"
    yield from (Check("bypass-editors", "warn", message, fix, path, key) for path in uncovered)
    if not uncovered:
        yield Check("bypass-editors", "pass", "No VS Code settings were found that lack the wrapper")


def the_rest(plan: Plan) -> Iterator[Check]:
    message = f"Always outside the launcher: {plan.launch.host.claude.path} by its path, the desktop app, and SDK programs that do not name it"
    fix = "`sbx-claude sbx ps` flags such sessions; `sbx export` holds their agents' commands."
    yield Check("bypass-other", "pass", message, fix)


CHECKS = (alias, scripts, editors, the_rest)
