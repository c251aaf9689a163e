"""Whether git is set to sign. Every launch asks, so its files are skimmed and git is not run."""

import os
from collections.abc import Mapping

from launcher.base import files, paths
from launcher.model.facts import Project

MAX_FILES = 32


def is_on(project: Project, env: Mapping[str, str], home: str) -> bool:
    xdg = env.get("XDG_CONFIG_HOME") or os.path.join(home, ".config")
    queue = [env.get("GIT_CONFIG_GLOBAL") or os.path.join(home, ".gitconfig"), os.path.join(xdg, "git/config")]
    queue += ["/etc/gitconfig", os.path.join(project.common_dir, "config")] if project.common_dir else []
    for file in queue:
        for line in os.fsdecode(files.peek(file)).splitlines():
            name, _, value = (part.strip(' \t"') for part in line.rpartition("]")[2].partition("="))
            if name.lower() == "gpgsign" and value.lower().partition(" ")[0] not in ("false", "no", "off", "0"):
                return True
            if name.lower() == "path" and len(queue) < MAX_FILES:
                queue.append(paths.absolute(value, home, os.path.dirname(file)))
    return False
