"""The launcher in a user's shell. Every new shell runs `init`, so this module imports almost nothing."""

import os
import sys

from launcher.base.paths import shipped

COMPLETIONS = {"bash": "sbx-claude.bash", "zsh": "_sbx-claude", "fish": "sbx-claude.fish"}


def quote(text: str, shell: str) -> str:
    if shell == "fish":
        return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"
    return "'" + text.replace("'", "'\\''") + "'"


def launcher_path() -> str:
    """By its full path, so that a project's virtualenv cannot put another `sbx-claude` first."""
    called = os.path.abspath(sys.argv[0])
    return called if os.path.basename(called) == "sbx-claude" else os.path.realpath(called)


def alias(shell: str, launcher: str) -> str:
    path = quote(launcher, shell)
    if shell == "fish":
        return f"set -g _sbx_claude_command {path}\nabbr -q claude; and abbr -e claude\nfunction claude\n    {path} $argv\nend\n"
    plain = all(char.isascii() and (char.isalnum() or char in "/._-") for char in launcher)
    return f"_sbx_claude_command={path}\nalias claude={path if plain else quote(path, shell)}\n"


def init(shell: str) -> int:
    with open(os.path.join(shipped("completions"), COMPLETIONS[shell]), "rb") as file:
        sys.stdout.buffer.write(os.fsencode(alias(shell, launcher_path())) + file.read())
    return 0
