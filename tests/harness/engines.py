"""Real container engines inside a world."""

import shutil

from tests.harness import tools
from tests.harness.world import BIN, HOME, PROJECT, UID, wait_until

BASE = "localhost/debian-base"
SOCKET = f"/run/user/{UID}/podman.sock"

# A world has no systemd, and crun fails on its cgroup layout.
CONTAINERS_CONF = """
[containers]
default_ulimits = []
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
"""


def with_podman(world, **vm):
    """Rootless podman with the base image, and the profile `guest` that uses it."""
    world.sh(f"install -d -m 700 -o {UID} -g {UID} /run/user/{UID}", root=True)
    # Where an ordinary user runs the tests, the system's copies belong to a root that the world does not have.
    world.sh(f"install -m 4755 /usr/bin/newuidmap /usr/bin/newgidmap {BIN}", root=True)
    world.env["XDG_RUNTIME_DIR"] = f"/run/user/{UID}"
    world.write("~/.config/containers/containers.conf", CONTAINERS_CONF)
    world.write("~/.config/containers/storage.conf", '[storage]\ndriver = "overlay"\n')
    world.sh(f"podman import -q {tools.debian_base()} {BASE}")
    guest_profile(world, "guest", backend="podman", **vm)
    world.scripts = f"{PROJECT}/.scripts"
    world.write(".git/info/exclude", ".scripts\n")
    return world


def guest_profile(world, name, extra="", **vm):
    # Rootless networking needs /dev/net/tun, so the guest shares the world's own loopback.
    keys = {"base_image": BASE, "network": "host", "packages": ["hello"], **vm}
    lines = "\n".join(f"{key} = {value!r}" for key, value in keys.items())
    world.profile(name, f'extends = "vm"\n{extra}\n[vm]\n{lines}\n')


def with_docker_client(world):
    """The docker client, talking to podman's socket."""
    shutil.copy(shutil.which("docker"), world.path("/srv/bin/docker"))
    world.terminal("podman", "system", "service", "--time=0", f"unix://{SOCKET}", cwd=HOME)
    wait_until(world.path(SOCKET).exists)
    return {"DOCKER_HOST": f"unix://{SOCKET}", "DOCKER_BUILDKIT": "0"}
