"""The start-up files of each shell, and what `sbx setup` puts in them."""

import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from launcher.base import files
from launcher.shell import quote

OTHER_ALIAS = re.compile(
    rb"^\s*(?:alias\s+claude[= ]|abbr\s.*\bclaude\b|(?:function\s+claude\b|claude\s*\(\))).*", re.MULTILINE
)


class StartUpFile(NamedTuple):
    path: str
    shell: str
    alias: bool = True  # it gets the alias
    shim: bool = True  # it puts the shim on PATH
    shared: bool = False  # `sh` reads it too, whichever shell the user types in


def user_files(env: Mapping[str, str], home: str) -> list[StartUpFile]:
    """Each shell's main file comes first. A login bash reads only the first of its three files that exists."""
    logins = [os.path.join(home, name) for name in (".bash_profile", ".bash_login", ".profile")]
    login = next(filter(os.path.exists, logins), logins[-1])
    zsh, config = env.get("ZDOTDIR") or home, env.get("XDG_CONFIG_HOME") or os.path.join(home, ".config")
    found = [
        StartUpFile(os.path.join(home, ".bashrc"), "bash"),
        StartUpFile(os.path.join(zsh, ".zshrc"), "zsh"),
        # Not conf.d, which is read before an alias in this file.
        StartUpFile(os.path.join(config, "fish/config.fish"), "fish"),
        StartUpFile(os.path.join(zsh, ".zlogin"), "zsh", alias=False),
    ]
    for path in logins:
        # Debian's ~/.profile reads ~/.bashrc, and only then puts ~/.local/bin first.
        alias, shared = path == login and b".bashrc" not in files.peek(path), path == logins[-1]
        found.append(StartUpFile(path, "bash", alias, path == login or shared, shared))
    return found


def system_files(platform: str) -> list[StartUpFile]:
    debian_style = platform == "linux" and not os.path.exists("/etc/bashrc")
    zsh = "/etc/zsh" if os.path.isdir("/etc/zsh") else "/etc"
    fish = next(
        (f"{prefix}/etc/fish" for prefix in ("/opt/homebrew", "/usr/local") if os.path.isdir(f"{prefix}/etc/fish")),
        "/etc/fish",
    )
    login = "/etc/profile.d/sbx-claude.sh" if os.path.isdir("/etc/profile.d") else "/etc/profile"
    return [
        StartUpFile("/etc/bash.bashrc" if debian_style else "/etc/bashrc", "bash"),
        StartUpFile(f"{zsh}/zshrc", "zsh", shim=False),
        StartUpFile(f"{fish}/conf.d/sbx-claude.fish", "fish"),
        StartUpFile(f"{zsh}/zshenv", "zsh", alias=False),
        StartUpFile(login, "bash", alias=False, shared=True),
    ]


def alias_line(shell: str, launcher: str) -> str:
    path = quote(launcher, shell)
    if shell == "fish":
        return f"if status is-interactive; and test -x {path}; {path} sbx init fish | source; end\n"
    # ~/.profile is read by other shells too. `eval`, because bash 3.2 cannot source a process substitution.
    mine = '[ -n "${BASH_VERSION-}" ] && ' if shell == "bash" else ""
    return f'if {mine}[ -x {path} ]; then eval "$({path} sbx init {shell})"; fi\n'
