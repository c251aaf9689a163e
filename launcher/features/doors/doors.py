"""The doors of a launch: its ports, its tokens and signing."""

import os
from typing import NamedTuple

from launcher.model.launch import Launch

SCRIPT = "door"  # in a session's folder; the one file there that commands can read
GUEST_SCRIPT = "ports.pl"
MANAGED_HOSTS = "sandbox.network.allowManagedDomainsOnly"
MANAGED_READS = "sandbox.filesystem.allowManagedReadPathsOnly"
LOCAL_PORTS = "sandbox.network.allowLocalPorts"
LOCAL_BINDING = "sandbox.network.allowLocalBinding"
SANDBOX_PROXY = (1080, 3128)  # on Linux these are taken in every command's network
LOCAL_PORTS_SINCE = (2, 1, 358)  # the first build in which the key was seen
SELECTIVE_TLS_SINCE = (2, 1, 358)  # likewise, for `tlsTerminate.onlyWhereNeeded`


class Token(NamedTuple):
    name: str
    hosts: list[str]
    program: list[str]
    git_user: str

    @property
    def for_git(self) -> str:
        """The variable for its Basic credential. The proxy cannot find a stand-in that git has encoded."""
        return f"SBX_CLAUDE_BASIC_{self.name}"

    @property
    def variables(self) -> list[str]:
        return [self.name, self.for_git] if self.git_user else [self.name]


def tokens(launch: Launch) -> list[Token]:
    rows = launch.config.profile.tokens.items()
    return [Token(name, row["hosts"], row.get("from", []), row.get("git_user", "")) for name, row in rows]


def script(launch: Launch) -> str:
    """A guest keeps the session's folder where no program may be run from."""
    host = launch.host
    return f"/tmp/{SCRIPT}-{os.path.basename(host.session)}" if host.is_guest else os.path.join(host.session, SCRIPT)


def why_local_is_closed(launch: Launch) -> str:
    """Why commands cannot be let through to the host's loopback, where ports and signing lead."""
    value = launch.settings.value
    if value(MANAGED_HOSTS) is True:
        return "managed settings allow only their own hosts"
    if value(MANAGED_READS) is True:
        return "managed settings keep commands from reading the script that opens it"
    if launch.host.platform == "linux":
        return ""
    if (launch.host.claude.version or ()) < LOCAL_PORTS_SINCE:
        return "this Claude Code is too old to open a single port; run `claude update`"
    binding, layer = launch.settings.winner(LOCAL_BINDING)
    if binding is False and layer and layer.scope in ("server", "managed"):
        return "managed settings turn allowLocalBinding off"
    return "strictAllowlist is set" if value("sandbox.network.strictAllowlist") is True else ""


def why_closed(launch: Launch, kind: str, port: int) -> str:
    """Why a port that the profile lists under `serve` or `reach` cannot be opened."""
    if launch.host.platform == "macos":
        return why_local_is_closed(launch) if kind == "reach" else ""
    if port in SANDBOX_PROXY:
        return "the sandbox's own proxy has that port"
    if kind == "reach" and port in launch.config.profile.ports.get("serve", ()):
        return "it is a `serve` port too"
    if port < 1024 and (kind == "serve" or launch.host.is_guest):
        return "commands cannot listen below 1024"
    return why_local_is_closed(launch)


def ports(launch: Launch, kind: str) -> list[int]:
    """Those that are opened."""
    return [port for port in launch.config.profile.ports.get(kind, ()) if not why_closed(launch, kind, port)]


def signs_on_host(launch: Launch) -> bool:
    return launch.config.profile.signing and not why_local_is_closed(launch)


def needs_desk(launch: Launch) -> bool:
    """Whether a process on the host has to answer commands. macOS opens its ports by itself."""
    relays = launch.host.platform == "linux" and (ports(launch, "serve") or ports(launch, "reach"))
    return bool(relays or signs_on_host(launch))


def needs_script(launch: Launch) -> bool:
    return needs_desk(launch) or (launch.host.git_signs and launch.settings.value(MANAGED_READS) is not True)
