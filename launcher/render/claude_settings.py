"""`Access` as Claude Code's settings, for a launch and for `export`."""

from launcher.base import shapes
from launcher.base.files import Table
from launcher.model.access import Access, Entries, values

_IN_A_RULE = str.maketrans({"(": "\\(", ")": "\\)"})


def _ours(listed: Entries) -> list[str]:
    return values(entry for entry in listed if entry.is_ours)


def _rules(tool: str, listed: Entries) -> list[str]:
    """In a rule, an absolute path starts with two slashes."""
    spelled = ("/" + path if path.startswith("/") else path for path in _ours(listed))
    return [f"{tool}({path.translate(_IN_A_RULE)})" for path in spelled]


def render(access: Access) -> Table:
    denied = [{"name": name, "mode": "deny"} for name in _ours(access.hidden_variables)]
    masked = [{"name": name, "mode": "mask", "injectHosts": list(hosts)} for name, hosts in access.stand_ins]
    lists: Table = {
        "sandbox.filesystem.allowWrite": _ours(access.writable),
        "sandbox.filesystem.denyWrite": _ours(access.protected),
        "sandbox.filesystem.denyRead": _ours(access.hidden),
        "sandbox.filesystem.allowRead": _ours(access.shown),
        "sandbox.network.allowedDomains": _ours(access.domains),
        "sandbox.network.allowLocalPorts": [int(port) for port in _ours(access.local_ports)],
        "sandbox.credentials.envVars": denied + masked,
        "permissions.deny": _rules("Read", access.unread_by_tools) + _rules("Edit", access.unedited_by_tools),
    }
    settings: Table = {}
    for key, listed in lists.items():
        if listed:
            settings = shapes.replaced(settings, key, listed)
    return settings
