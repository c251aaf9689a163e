"""The block that `sbx setup` keeps in start-up files. Its first line says what else to undo, so undoing needs no state."""

import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from launcher.base import files
from launcher.shell import quote

_BLOCK = re.compile(
    rb"^# >>> sbx-claude( \([^)\n]*\))? >>>\r?\n.*?^# <<< sbx-claude <<<\r?\n?", re.DOTALL | re.MULTILINE
)
_NEW_FILE = b" (made this file)"
_NEW_LINE = b" (ended the line above)"
OTHER_ALIAS = re.compile(
    rb"^\s*(?:alias\s+claude[= ]|abbr\s.*\bclaude\b|(?:function\s+claude\b|claude\s*\(\))).*", re.MULTILINE
)
SYSTEM_SHIM = "/usr/local/share/sbx-claude/bin/claude"


class StartUpFile(NamedTuple):
    path: str
    shell: str
    needed: bool = True  # otherwise it is only looked at, to update or undo


def user_shim(env: Mapping[str, str], home: str) -> str:
    """Not ~/.local/bin/claude, which Claude Code rewrites when it updates itself."""
    return os.path.join(env.get("XDG_DATA_HOME") or os.path.join(home, ".local/share"), "sbx-claude/bin/claude")


def shim_text(launcher: str) -> bytes:
    return os.fsencode(f'#!/bin/sh\n# sbx-claude shim, made by `sbx setup --shim`\nexec {quote(launcher, "sh")} "$@"\n')


def user_files(env: Mapping[str, str], home: str) -> list[StartUpFile]:
    """Each shell's main file comes first. A login bash reads only the first of its three files that exists."""
    logins = [os.path.join(home, name) for name in (".bash_profile", ".bash_login", ".profile")]
    login = next(filter(os.path.exists, logins), logins[-1])
    config = env.get("XDG_CONFIG_HOME") or os.path.join(home, ".config")
    return [
        StartUpFile(os.path.join(home, ".bashrc"), "bash"),
        StartUpFile(os.path.join(env.get("ZDOTDIR") or home, ".zshrc"), "zsh"),
        # Not conf.d, which is read before an alias in this file.
        StartUpFile(os.path.join(config, "fish/config.fish"), "fish"),
        *(StartUpFile(path, "bash", path == login and b".bashrc" not in files.peek(path)) for path in logins),
    ]


def system_files(platform: str) -> list[StartUpFile]:
    debian_style = platform == "linux" and not os.path.exists("/etc/bashrc")
    fish = next(
        (f"{prefix}/etc/fish" for prefix in ("/opt/homebrew", "/usr/local") if os.path.isdir(f"{prefix}/etc/fish")),
        "/etc/fish",
    )
    return [
        StartUpFile("/etc/bash.bashrc" if debian_style else "/etc/bashrc", "bash"),
        StartUpFile("/etc/zsh/zshrc" if os.path.isdir("/etc/zsh") else "/etc/zshrc", "zsh"),
        StartUpFile(f"{fish}/conf.d/sbx-claude.fish", "fish"),
    ]


def lines(shell: str, launcher: str, shim_folder: str | None) -> str:
    path, folder = quote(launcher, shell), quote(shim_folder or "", shell)
    if shell == "fish":
        text = f"if status is-interactive; and test -x {path}; {path} sbx init fish | source; end\n"
        return f"set -gx PATH {folder} $PATH\n{text}" if shim_folder else text
    # ~/.profile is read by other shells too. `eval`, because bash 3.2 cannot source a process substitution.
    mine = '[ -n "${BASH_VERSION-}" ] && ' if shell == "bash" else ""
    text = f'if {mine}[ -x {path} ]; then eval "$({path} sbx init {shell})"; fi\n'
    return f'export PATH={folder}:"$PATH"\n{text}' if shim_folder else text


def with_block(content: bytes | None, text: str) -> bytes:
    found = _BLOCK.search(content or b"")
    unended = bool(content) and not (content or b"").endswith(b"\n")
    note = (found[1] or b"") if found else _NEW_FILE if content is None else _NEW_LINE if unended else b""
    block = b"# >>> sbx-claude" + note + b" >>>\n" + os.fsencode(text) + b"# <<< sbx-claude <<<\n"
    if found and content:
        return content[: found.start()] + block + content[found.end() :]
    return (content or b"") + b"\n" * unended + block


def without_block(content: bytes | None) -> bytes | None:
    """None if the file should not exist."""
    found = _BLOCK.search(content or b"")
    if not content or not found:
        return content
    before, after = content[: found.start()], content[found.end() :]
    if found[1] == _NEW_LINE and not after:
        before = before.removesuffix(b"\n")
    return None if found[1] == _NEW_FILE and not before + after else before + after


def has_block(content: bytes | None) -> bool:
    return _BLOCK.search(content or b"") is not None
