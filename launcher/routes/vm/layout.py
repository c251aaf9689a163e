"""What a project's guest is made of. Deriving it changes nothing."""

import os

from launcher.base import paths
from launcher.base.errors import BadConfig, Refused, Unavailable
from launcher.base.files import Table
from launcher.config.repository import FILE_NAME
from launcher.model import stores
from launcher.model.guest import VOLUME, Guest, Mount, name_for
from launcher.model.launch import Launch

# A mount on one of these would cover the guest's own.
SYSTEM_FOLDERS = f"/bin /dev /etc /lib /proc /sbin /sys /usr/bin /usr/lib /usr/local/bin {VOLUME}".split()


def _objection(launch: Launch, path: str) -> str | None:
    host = launch.host
    if any(paths.within(home, path) for home in (host.home, *host.homes)):
        return "it covers the home folder"
    if any(paths.overlap(path, folder) for folder in SYSTEM_FOLDERS):
        return "it is a system folder"
    ours = (host.config_dir, host.folders.config, host.folders.state, host.folders.cache)
    if any(paths.within(host.disk.real(folder), path) for folder in ours):
        return "it holds the host's own settings or state"
    return None


def _named_mounts(launch: Launch) -> list[Mount]:
    mounts = []
    for source in reversed(launch.config.profile.sources):
        for entry in source.table.get("vm", {}).get("mounts", ()):
            spelled = entry.removesuffix(":rw").removesuffix(":ro")
            path = launch.host.disk.real(paths.absolute(spelled, launch.host.home, "/"))
            problem = _objection(launch, path) or (
                None if launch.host.disk.is_folder(path) else "there is no such folder"
            )
            if problem:
                raise BadConfig(source.file, f"cannot share {spelled}: {problem}", "vm.mounts")
            mounts.append(Mount(path, entry.endswith(":rw")))
    return mounts


def shares(launch: Launch) -> list[Mount]:
    project = launch.host.project
    own = [project.root, project.outer_git_dir] if project.outer_git_dir else [project.root]
    for path in own:
        if problem := _objection(launch, path):
            raise Refused(f"will not share {path} with a guest: {problem}. Start in a project's own folder")
    everything = dict(_named_mounts(launch)) | dict.fromkeys(own, True)
    return [Mount(*entry) for entry in sorted(everything.items())]


def shared_stores(launch: Launch, mounts: tuple[Mount, ...]) -> list[tuple[str, str]]:
    places = stores.present(launch.host)
    return [(name, path) for name, path in places if any(paths.overlap(path, mount.path) for mount in mounts)]


def host_run_folders(launch: Launch) -> list[str]:
    """These are created if they are missing, since a guest that could create them could fill them."""
    project = launch.host.project
    hooks = [os.path.join(project.common_dir, "hooks")] if project.common_dir else []
    return [os.path.join(project.root, ".claude"), *hooks]


def host_run_files(launch: Launch) -> list[str]:
    project = launch.host.project
    found = [os.path.join(project.root, name) for name in (FILE_NAME, ".mcp.json", ".envrc")]
    found.append(os.path.join(project.cwd, ".claude"))
    if project.common_dir:
        found.append(os.path.join(project.common_dir, "config"))
    if project.git_dir and not paths.within(project.git_dir, project.root):
        found += [os.path.join(project.root, ".git"), os.path.join(project.git_dir, "commondir")]
    return found


def backend(launch: Launch) -> str:
    named = launch.config.profile.vm.get("backend")
    if not named and not launch.host.engines:
        fix = "`brew install lima`" if launch.host.platform == "macos" else "`sudo apt-get install podman`"
        raise Unavailable(
            f"the vm route needs podman, docker, Apple container or Lima, and none is installed; try {fix}"
        )
    return str(named or launch.host.engines[0])


def describe(launch: Launch, managed: Table) -> Guest:
    disk, project = launch.host.disk, launch.host.project
    present = [path for path in host_run_files(launch) if disk.exists(path) and not disk.is_empty_file(path)]
    # Mounting a link would share whatever it points to.
    protected = [path for path in dict.fromkeys(host_run_folders(launch) + present) if disk.real(path) == path]
    return Guest(
        backend=backend(launch),
        name=name_for(project.root, launch.host.guest_salt),
        shares=tuple(shares(launch)),
        pinned=(project.common_dir,) if project.common_dir and not project.outer_git_dir else (),
        protected=tuple(protected),
        options=launch.config.profile.vm,
        managed=managed,
    )
