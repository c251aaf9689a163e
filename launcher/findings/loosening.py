"""Settings that turn the sandbox off or leave an exit in it."""

import json
from collections.abc import Iterator

from launcher.case import Case
from launcher.claude import schema, variables
from launcher.findings import Finding
from launcher.settings import MANAGED, Layer


def removal(layer: Layer | None, what: str = "that key", otherwise: str = "") -> str:
    verb = "Ask the administrator to remove" if layer and layer.scope in (*MANAGED, "policy") else "Remove"
    return f"{verb} {what}, or {otherwise}." if otherwise else f"{verb} {what}."


def _counts(case: Case, key: str, platform: str = "") -> bool:
    return platform in ("", case.host.platform) and not (case.scrubbed and key in schema.IGNORED_UNDER_SCRUB)


def not_strict(case: Case) -> Iterator[Finding]:
    enabled, layer = case.settings.winner("sandbox.enabled")
    if enabled is not True:
        fix = removal(layer) if layer else "Start the session with sbx-claude."
        yield Finding("sandbox-off", "uncontained", "The sandbox is off", fix).at(layer, "sandbox.enabled")
        return
    key = "sandbox.allowUnsandboxedCommands"
    allowed, layer = case.settings.winner(key)
    if allowed is not False:
        fix = removal(layer) if layer else "Start the session with sbx-claude."
        yield Finding("not-strict", "uncontained", "Commands may run outside the sandbox", fix).at(layer, key)


def platform_left_out(case: Case) -> Iterator[Finding]:
    key = "sandbox.enabledPlatforms"
    needed = {"linux": {"linux", "wsl"} if "WSL_DISTRO_NAME" in case.host.env else {"linux"}, "macos": {"macos"}}
    for platforms, layer in case.settings.everywhere(key):
        covered = not isinstance(platforms, list) or all(name in platforms for name in needed[case.host.platform])
        if layer.scope in MANAGED and not layer.rejected and not covered:
            message = "The sandbox is off on this platform"
            yield Finding("sandbox-off", "uncontained", message, removal(layer)).at(layer, key)


def loose_scalars(case: Case) -> Iterator[Finding]:
    for key, (loose, platform, opens, allows) in schema.LOOSE_SCALARS.items():
        value, layer = case.settings.winner(key)
        if value == loose and _counts(case, key, platform):
            message = f"Commands can {allows}"
            yield Finding("loose-setting", "partial", message, removal(layer), opens=opens).at(layer, key)


def open_network(case: Case) -> Iterator[Finding]:
    for key, (platform, allows) in schema.LOOSE_NETWORK.items():
        for value, layer in case.settings.everywhere(key):
            if value and _counts(case, key, platform):
                message = f"Commands can {allows}: {json.dumps(value)}"
                yield Finding("open-network", "partial", message, removal(layer), opens=("network",)).at(layer, key)


def every_domain(case: Case) -> Iterator[Finding]:
    for key, entry in ((schema.DOMAINS, "*"), ("permissions.allow", "WebFetch(domain:*)")):
        for entries, layer in case.settings.everywhere(key):
            if isinstance(entries, list) and entry in entries and not case.settings.ignores(layer, schema.DOMAINS):
                message, fix = "The domain filter allows every host", removal(layer, entry)
                yield Finding("open-network", "partial", message, fix, opens=("network",)).at(layer, key)


def excluded_commands(case: Case) -> Iterator[Finding]:
    key = "sandbox.excludedCommands"
    only_managed = case.settings.value("sandbox.allowManagedExcludedCommandsOnly") is True
    for command, layer in case.settings.entries(key):
        if _counts(case, key) and (layer.scope in MANAGED or not only_managed):
            message = f"`{command}` runs outside the sandbox, with no limit on files or network"
            yield Finding("excluded-command", "partial", message, removal(layer, "that entry")).at(layer, key)


def key_visible(case: Case) -> Iterator[Finding]:
    key = "sandbox.credentials.envVars"
    hidden = [entry.get("name") for entry, _ in case.settings.entries(key) if isinstance(entry, dict)]
    if not case.scrubbed and not all(name in hidden for name in variables.MODEL_KEYS if case.variable(name)[0]):
        message, fix = "Commands can see the model's API key", "Start the session with sbx-claude."
        yield Finding("key-visible", "partial", message, fix, key=key, opens=("key",))


RULES = (not_strict, platform_left_out, loose_scalars, open_network, every_domain, excluded_commands, key_visible)
