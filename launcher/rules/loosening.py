"""Settings that turn the sandbox off or leave an exit in it."""

import json
from collections.abc import Iterator

from launcher.base import shapes
from launcher.claude import keys
from launcher.claude.settings import MANAGED, Layer, rule_pattern
from launcher.model import access
from launcher.model.findings import Finding
from launcher.model.launch import Launch


def removal(layer: Layer | None, what: str = "that key", otherwise: str = "") -> str:
    verb = "Ask the administrator to remove" if layer and layer.scope in (*MANAGED, "policy") else "Remove"
    return f"{verb} {what}, or {otherwise}." if otherwise else f"{verb} {what}."


def not_strict(launch: Launch) -> Iterator[Finding]:
    enabled, layer = launch.settings.winner("sandbox.enabled")
    if enabled is not True:
        fix = removal(layer) if layer else "Start the session with sbx-claude."
        yield Finding("sandbox-off", "uncontained", "The sandbox is off", fix).at(layer, "sandbox.enabled")
        return
    key = "sandbox.allowUnsandboxedCommands"
    allowed, layer = launch.settings.winner(key)
    if allowed is not False:
        fix = removal(layer) if layer else "Start the session with sbx-claude."
        yield Finding("not-strict", "uncontained", "Commands may run outside the sandbox", fix).at(layer, key)


def platform_left_out(launch: Launch) -> Iterator[Finding]:
    key = "sandbox.enabledPlatforms"
    needed = {"linux": {"linux", "wsl"} if "WSL_DISTRO_NAME" in launch.host.env else {"linux"}, "macos": {"macos"}}
    for platforms, layer in launch.settings.everywhere(key):
        covered = not isinstance(platforms, list) or all(name in platforms for name in needed[launch.host.platform])
        if layer.scope in MANAGED and not layer.rejected and not covered:
            message = "The sandbox is off on this platform"
            yield Finding("sandbox-off", "uncontained", message, removal(layer)).at(layer, key)


def loose_keys(launch: Launch) -> Iterator[Finding]:
    for key, value, layer in access.loosened(launch):
        row, fix = keys.KEYS[key], removal(layer)
        if row.loose is keys.ANY:
            finding = Finding("open-network", "partial", f"Commands can {row.allows}: {json.dumps(value)}", fix)
        else:
            finding = Finding("loose-setting", "partial", f"Commands can {row.allows}", fix)
        yield finding._replace(opens=row.opens).at(layer, key)


def _domains(entry: object) -> list[str]:
    named = entry.get("domain") if isinstance(entry, dict) else entry
    return [str(domain) for domain in named] if isinstance(named, list) else [str(named)]


def _widest(layer: Layer) -> list[tuple[str, object]]:
    """The entries that are `*`, with or without a port, and their keys."""

    def listed(key: str) -> list[object]:
        return entries if isinstance(entries := shapes.lookup(layer.data, key), list) else []

    found = [(key, entry, _domains(entry)) for key in (keys.DOMAINS, "sandbox.network.allow") for entry in listed(key)]
    for rule in listed("permissions.allow"):
        if pattern := rule_pattern(rule, "WebFetch"):
            found.append(("permissions.allow", rule, [pattern.removeprefix("domain:")]))
    return [
        (key, entry)
        for key, entry, names in found
        if any(n.partition(":")[0].strip(" .") in ("*", "**", "*.*") for n in names)
    ]


def every_domain(launch: Launch) -> Iterator[Finding]:
    for layer in launch.settings.layers:
        for key, entry in launch.host.disk.once_for(layer, _widest):
            if not launch.settings.ignores(layer, key) and not launch.settings.ignores(layer, keys.DOMAINS):
                message = "The domain filter allows every host"
                fix = removal(layer, entry if isinstance(entry, str) else "that entry")
                yield Finding("open-network", "partial", message, fix, opens=("network",)).at(layer, key)


def excluded_commands(launch: Launch) -> Iterator[Finding]:
    key = "sandbox.excludedCommands"
    only_managed = launch.settings.value("sandbox.allowManagedExcludedCommandsOnly") is True
    for command, layer in launch.settings.entries(key):
        if launch.counts(key) and (layer.scope in MANAGED or not only_managed):
            message = f"`{command}` runs outside the sandbox, with no limit on files or network"
            yield Finding("excluded-command", "partial", message, removal(layer, "that entry")).at(layer, key)
