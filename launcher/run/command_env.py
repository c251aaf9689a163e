"""The script that Claude Code runs inside the sandbox before each command, to keep daily work working.

None of this goes in the settings' `env`, which hooks and MCP servers get too: they run outside the sandbox, and must
not take code from a cache that commands can write.
"""

import os
import zlib
from collections.abc import Iterable
from shlex import join, quote

from launcher.base import paths
from launcher.claude import variables
from launcher.model.launch import Launch

CACHES = {
    "XDG_CACHE_HOME": "xdg",
    "npm_config_cache": "npm",
    "PIP_CACHE_DIR": "pip",
    "UV_CACHE_DIR": "uv",
    "YARN_CACHE_FOLDER": "yarn",
    "GOCACHE": "go",
}

# Lists for git the placeholders of this very command: devices, and what was absent at launch and is still empty.
# So a file that becomes real during the session is committed. Arguments: output, top level, start folder, absent paths.
_LIST_PLACEHOLDERS = r"""
out=$1 top=$2 start=$3; shift 3
list() { case $1 in "$top"/*) printf '%s\n' "${1#"$top"}";; esac; }
{
  cat "$(git config --path core.excludesFile || echo "${XDG_CONFIG_HOME:-$HOME/.config}/git/ignore")"; echo
  {
    for dir in "$top" "$start" "$PWD"; do
      for path in "$dir"/.[!.]* "$dir"/.claude/* "$dir/scripts"; do [ -c "$path" ] && list "$path"; done
    done
    for path; do
      if [ -d "$path" ]; then
        for entry in "$path"/* "$path"/.[!.]*; do [ -f "$entry" ] || [ -L "$entry" ] && continue 2; done
        for entry in "$path"/*/* "$path"/.[!.]*/*; do [ -e "$entry" ] && continue 2; done
        list "$path"
      elif [ -f "$path" ] && [ ! -s "$path" ] && [ ! -w "$path" ]; then list "$path"; fi
    done
  } | sed 's/[][*?\\ ]/\\&/g'
} >"$out.$$" && mv -f "$out.$$" "$out"
"""


def _git_excludes(launch: Launch, absent: Iterable[str]) -> list[str]:
    project = launch.host.project
    inside = [path for path in absent if paths.within(path, project.root) and "/.git/" not in path]
    out = f'"$_sbx/ignore-{os.path.basename(launch.host.session)}"'
    return [
        f"if /bin/sh -c {quote(_LIST_PLACEHOLDERS)} sh {out} {join([project.root, project.cwd, *inside])} 2>/dev/null; then",
        '  export "GIT_CONFIG_KEY_${GIT_CONFIG_COUNT:=0}=core.excludesFile"',
        f'  export "GIT_CONFIG_VALUE_$GIT_CONFIG_COUNT="{out}',
        "  export GIT_CONFIG_COUNT=$((GIT_CONFIG_COUNT + 1))",
        "fi",
    ]


def script(launch: Launch, absent: Iterable[str], links: Iterable[tuple[str, str]], stale: Iterable[str] = ()) -> str:
    """`stale` names variables that a supervisor has and this launch has not."""
    host, lines = launch.host, []
    if names := [name for name in stale if name.isascii() and name.isidentifier()]:
        lines.append(f"unset {' '.join(names)}")
    lines += [f"[ -e {quote(link)} ] || ln -s {quote(target)} {quote(link)} 2>/dev/null" for link, target in links]
    lines.append(f'_sbx="${{TMPDIR:-/tmp}}/sbx-{zlib.crc32(os.fsencode(host.project.root)):08x}"')
    lines.append('[ -d "$_sbx" ] || mkdir -p "$_sbx" 2>/dev/null')
    # A cache that the user has pointed somewhere writable is left alone.
    lines += [f'[ -w "${{{name}-}}" ] || export {name}="$_sbx/{folder}"' for name, folder in CACHES.items()]
    if host.platform == "linux" and host.project.git_dir:
        lines += _git_excludes(launch, absent)
    lines.append("unset _sbx")
    own = launch.config.profile.env.get(variables.ENV_FILE) or launch.written(variables.ENV_FILE)
    if own and own.isprintable() and not paths.within(own, host.folders.state):
        lines.append(f"if [ -r {quote(own)} ]; then . {quote(own)}; fi")
    return "\n".join(lines) + "\n"
