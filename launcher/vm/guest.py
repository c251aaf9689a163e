"""What a project's guest is made of. Deriving it changes nothing."""

import os
import re
from typing import NamedTuple

from launcher import files, paths
from launcher.case import Case, stores
from launcher.config.repository import FILE_NAME
from launcher.errors import BadConfig, Refused, Unavailable
from launcher.files import Table

VOLUME = "/sbx"  # persistent, and outside what the scrub variable makes writable
HOME = f"{VOLUME}/home"
RUNTIME = "/dev/shm/sbx-claude"  # in memory, and not visible in the guest's sandbox
SESSIONS = f"{RUNTIME}/sessions"
MARK = "SBX_CLAUDE_SESSION"  # set for every process of a session; guest/end-session.sh reads it too
MANAGED = "/etc/claude-code/managed-settings.json"
DEFAULT_BASE = "docker.io/library/debian:bookworm-slim"
# A mount on one of these would cover the guest's own.
SYSTEM_FOLDERS = (
    "/bin",
    "/dev",
    "/etc",
    "/lib",
    "/proc",
    "/sbin",
    "/sys",
    "/usr/bin",
    "/usr/lib",
    "/usr/local/bin",
    VOLUME,
)


class Mount(NamedTuple):
    path: str  # the same on both sides
    writable: bool


class Guest(NamedTuple):
    backend: str
    name: str  # of the project's volume or instance
    shares: tuple[Mount, ...]
    pinned: tuple[str, ...]  # folders that must not be renamed, or what is read-only inside them could be replaced
    protected: tuple[str, ...]  # what the host later runs or reads, to be read-only
    options: Table  # the profile's [vm]
    managed: Table

    @property
    def packages(self) -> list[str]:
        return sorted(self.options.get("packages", []))


def name_for(root: str, salt: str = "") -> str:
    """Short, because Lima puts it in the path of a socket."""
    label = re.sub(r"[^a-z0-9]+", "-", os.path.basename(root).lower())[:12].strip("-") or "project"
    return f"sbx-{label}-{files.digest([root, salt])[:8]}"


def _objection(case: Case, path: str) -> str | None:
    host = case.host
    if any(paths.within(home, path) for home in (host.home, *host.homes)):
        return "it covers the home folder"
    if any(paths.overlap(path, folder) for folder in SYSTEM_FOLDERS):
        return "it is a system folder"
    ours = (host.config_dir, host.folders.config, host.folders.state, host.folders.cache)
    if any(paths.within(host.disk.real(folder), path) for folder in ours):
        return "it holds the host's own settings or state"
    return None


def _named_mounts(case: Case) -> list[Mount]:
    mounts = []
    for source in reversed(case.config.profile.sources):
        for entry in source.table.get("vm", {}).get("mounts", ()):
            spelled = entry.removesuffix(":rw").removesuffix(":ro")
            path = case.host.disk.real(paths.absolute(spelled, case.host.home, "/"))
            problem = _objection(case, path) or (None if case.host.disk.is_folder(path) else "there is no such folder")
            if problem:
                raise BadConfig(source.file, f"cannot share {spelled}: {problem}", "vm.mounts")
            mounts.append(Mount(path, entry.endswith(":rw")))
    return mounts


def shares(case: Case) -> list[Mount]:
    project = case.host.project
    own = [project.root, project.outer_git_dir] if project.outer_git_dir else [project.root]
    for path in own:
        if problem := _objection(case, path):
            raise Refused(f"will not share {path} with a guest: {problem}. Start in a project's own folder")
    everything = dict(_named_mounts(case)) | dict.fromkeys(own, True)
    return [Mount(*entry) for entry in sorted(everything.items())]


def shared_stores(case: Case, mounts: tuple[Mount, ...]) -> list[tuple[str, str]]:
    places = (
        (name, path) for name, found in stores(case.host).items() for path in found if case.host.disk.exists(path)
    )
    return [(name, path) for name, path in places if any(paths.overlap(path, mount.path) for mount in mounts)]


def host_run_folders(case: Case) -> list[str]:
    """These are created if they are missing, since a guest that could create them could fill them."""
    project = case.host.project
    hooks = [os.path.join(project.common_dir, "hooks")] if project.common_dir else []
    return [os.path.join(project.root, ".claude"), *hooks]


def host_run_files(case: Case) -> list[str]:
    project = case.host.project
    found = [os.path.join(project.root, name) for name in (FILE_NAME, ".mcp.json", ".envrc")]
    found.append(os.path.join(project.cwd, ".claude"))
    if project.common_dir:
        found.append(os.path.join(project.common_dir, "config"))
    if project.git_dir and not paths.within(project.git_dir, project.root):
        found += [os.path.join(project.root, ".git"), os.path.join(project.git_dir, "commondir")]
    return found


def backend(case: Case) -> str:
    named = case.config.profile.vm.get("backend")
    if not named and not case.host.engines:
        fix = "`brew install lima`" if case.host.platform == "macos" else "`sudo apt-get install podman`"
        raise Unavailable(
            f"the vm route needs podman, docker, Apple container or Lima, and none is installed; try {fix}"
        )
    return str(named or case.host.engines[0])


def describe(case: Case, managed: Table) -> Guest:
    disk, project = case.host.disk, case.host.project
    present = [path for path in host_run_files(case) if disk.exists(path) and not disk.is_empty_file(path)]
    # Mounting a link would share whatever it points to.
    protected = [path for path in dict.fromkeys(host_run_folders(case) + present) if disk.real(path) == path]
    return Guest(
        backend=backend(case),
        name=name_for(project.root, case.host.guest_salt),
        shares=tuple(shares(case)),
        pinned=(project.common_dir,) if project.common_dir and not project.outer_git_dir else (),
        protected=tuple(protected),
        options=case.config.profile.vm,
        managed=managed,
    )
