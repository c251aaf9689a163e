"""A `claude` for scripts, in a folder of its own, and the shell code that puts that folder first on PATH."""

import os
from collections.abc import Mapping

from launcher.base import paths
from launcher.shell import quote

SYSTEM_FOLDER = "/usr/local/share/sbx-claude/bin"

# A user's shim can outlive the launcher. It then steps aside, unless a policy says that the launcher belongs here.
_SCRIPT = f"""\
[ ! -x "$launcher" ] || exec "$launcher" "$@"
if [ -e {paths.SYSTEM}/policy.toml ]; then
    printf 'claude: %s is gone, and this machine has a policy. Install it again, or delete %s\\n' "$launcher" "$0" >&2
    exit 127
fi
printf 'claude: %s is gone, so this is plain Claude Code. Delete %s\\n' "$launcher" "$0" >&2
set -f; IFS=:; rest=
for folder in $PATH; do [ "$folder/claude" -ef "$0" ] || rest=$rest:$folder; done
PATH=${{rest#:}}
exec claude "$@"
"""

# The system's start-up files are read before the user's, and those put ~/.local/bin first. So the shim moves to the
# front again before each prompt, and once before the command of `-c`, where a prompt would have come.
_BASH = """\
if [ -n "${BASH_VERSION-}" ]; then
    _sbx_claude_first() {
        set -- "$?" ":$PATH:" FOLDER
        PATH=$3${2//:$3:/:}; PATH=${PATH%:}; return "$1"
    }
    case $BASH_VERSION in
    [1-4].* | 5.0.*) printf -v PROMPT_COMMAND '%s\\n_sbx_claude_first' "${PROMPT_COMMAND-}" ;;
    *) printf -v 'PROMPT_COMMAND[9]' _sbx_claude_first ;; # out of the way of a later PROMPT_COMMAND=
    esac 2>/dev/null
    [ -z "${BASH_EXECUTION_STRING-}" ] || trap '[ -n "${BASH_SOURCE-}" ] || {
        trap - DEBUG; case ${PROMPT_COMMAND[*]-} in *_sbx_claude_first*) _sbx_claude_first ;; esac; }' DEBUG
fi
"""
_ZSH = """\
_sbx_claude_first() { path=(FOLDER ${path:#FOLDER}); }
precmd_functions=(${precmd_functions:#_sbx_claude_first} _sbx_claude_first)
[[ -z ${ZSH_EXECUTION_STRING-} ]] || trap '[[ $ZSH_EVAL_CONTEXT != cmdarg* ]] || {
    trap - DEBUG; [[ $precmd_functions != *_sbx_claude_first* ]] || _sbx_claude_first; }' DEBUG
"""
_FISH = """\
function _sbx_claude_first --on-variable PATH
    test "$PATH[1]" = FOLDER; or set -gx PATH FOLDER (string match -v FOLDER $PATH)
end
"""
_STAYS_FIRST = {"bash": _BASH, "zsh": _ZSH, "fish": _FISH}


def user_folder(env: Mapping[str, str], home: str) -> str:
    """Not ~/.local/bin, where Claude Code rewrites `claude` when it updates itself."""
    return os.path.join(env.get("XDG_DATA_HOME") or os.path.join(home, ".local/share"), "sbx-claude/bin")


def script(launcher: str) -> bytes:
    head = f"#!/bin/sh\n# sbx-claude shim, made by `sbx setup --shim`\nlauncher={quote(launcher, 'sh')}\n"
    return os.fsencode(head + _SCRIPT)


def path_lines(shell: str, folder: str) -> str:
    quoted = quote(folder, shell)
    text = f"set -gx PATH {quoted} $PATH\n" if shell == "fish" else f'export PATH={quoted}:"$PATH"\n'
    return text + _STAYS_FIRST[shell].replace("FOLDER", folder) if folder == SYSTEM_FOLDER else text
