"""Settings that are risky or do not do what they seem to, in every scope, whether or not they apply to this launch."""

from collections.abc import Callable, Iterator
from typing import Any

from launcher import shapes
from launcher.case import Case
from launcher.claude import schema, variables, versions
from launcher.doctor import Check
from launcher.routes.auto import named_mode
from launcher.settings import MANAGED, Layer

SCRIPT_RUNNERS = ("make", "npm", "sh", "bash")

# A hit is a message, a fix, a file and a key.
Hits = Iterator[tuple[str, str, str, str]]


def _values(case: Case, key: str) -> Iterator[tuple[Any, Layer]]:
    found = ((shapes.lookup(layer.data, key), layer) for layer in case.settings.layers)
    return ((value, layer) for value, layer in found if value is not None)


def _entries(case: Case, key: str) -> Iterator[tuple[str, Layer]]:
    return ((str(item), layer) for value, layer in _values(case, key) if isinstance(value, list) for item in value)


def _variable(case: Case, name: str) -> Iterator[tuple[object, str]]:
    yield from ((value, layer.file) for value, layer in _values(case, f"env.{name}"))
    if name in case.host.env:
        yield case.host.env[name], "the environment"


def _in_auto_mode(case: Case) -> bool:
    if mode := named_mode(case):
        return mode[0] == "auto"
    by_default = (case.host.claude.version or ()) >= versions.AUTO_IS_DEFAULT
    return by_default and case.route != "scrub" and not case.settings.value("permissions.defaultMode")


def scrub_variable(case: Case) -> Hits:
    """The scrub variable is not set by hand"""
    effect = (
        "does not cover `!` on macOS"
        if case.host.platform == "macos"
        else "makes the home folder writable for plain `claude`"
    )
    for value, file in _variable(case, variables.SCRUB):
        if variables.is_on(value):
            message = f"The scrub variable alone {effect}"
            fix = "Remove it; the launcher sets it with a fence."
            yield message, fix, file, f"env.{variables.SCRUB}"


def block_overruled(case: Case) -> Hits:
    """No file tries to undo a block on reads or writes"""
    for name in ("Reads", "Writes"):
        key = f"permissions.block{name}OutsideWorkingDirectories"
        values = list(_values(case, key))
        for value, layer in values:
            if value is False and any(other is True for other, _ in values):
                yield "This has no effect: true in any file wins", "Remove it.", layer.file, key


def excluded_commands(case: Case) -> Hits:
    """No command is excluded from the sandbox"""
    for command, layer in _entries(case, "sandbox.excludedCommands"):
        words = command.split() or [""]
        message = f"`{command}` gets no limit on files or network wherever the entry applies"
        if words[0].startswith("unshare"):
            message = f"`{command}` has no effect: unshare is never excluded"
        elif words[0] in SCRIPT_RUNNERS or any("/" in word and not word.startswith("/") for word in words):
            message += ", and the script that it runs can be edited first"
        fix = "Remove the entry, or grant only the paths and domains that it needs."
        yield message, fix, layer.file, "sandbox.excludedCommands"


def nested_namespaces(case: Case) -> Hits:
    """Nested user namespaces are not allowed"""
    for value, layer in _values(case, key := "sandbox.allowNestedUserNamespaces"):
        if value is True:
            fix = "Narrower choices: exclude `podman *`, or start Chromium with --no-sandbox. Each gives up another boundary."
            message = "Any command can get around the file protections, and this alone does not mend rootless podman"
            yield message, fix, layer.file, key


def auto_allow(case: Case) -> Hits:
    """autoAllowBashIfSandboxed is not relied on in auto mode"""
    for value, layer in _values(case, key := "sandbox.autoAllowBashIfSandboxed"):
        if value is True and _in_auto_mode(case):
            message = "This approves nothing in auto mode"
            fix = 'Set permissions.defaultMode to "default" to use it.'
            yield message, fix, layer.file, key


def auto_mode_disabled(case: Case) -> Hits:
    """Nothing defeats a request for auto mode"""
    mode = named_mode(case)
    for key in ("permissions.disableAutoMode", "disableAutoMode") if mode and mode[0] == "auto" else ():
        for _, layer in _values(case, key):
            fix = (
                "Ask the administrator, or use another profile." if layer.scope in MANAGED else "Remove one of the two."
            )
            yield "Auto mode is asked for, and this turns it off", fix, layer.file, key


def broad_allow_rules(case: Case) -> Hits:
    """No rule allows every command"""
    for rule, layer in _entries(case, "permissions.allow"):
        if rule in ("Bash", "Bash(*)", "Bash(:*)"):
            message = f"{rule} approves every command, and auto mode drops it"
            fix = "Allow single commands; use deny rules for what must never run."
            yield message, fix, layer.file, "permissions.allow"


def review_trust(case: Case) -> Hits:
    """The trust prompt of ultrareview is on"""
    for value, file in _variable(case, variables.NO_REVIEW_TRUST):
        if variables.is_on(value):
            message = "This removes a trust prompt that is meant for untrusted code"
            fix = "Remove it."
            yield message, fix, file, f"env.{variables.NO_REVIEW_TRUST}"


def broad_domains(case: Case) -> Hits:
    """No allowed domain lets anyone receive data"""
    for key in (schema.DOMAINS, "permissions.allow"):
        for entry, layer in _entries(case, key):
            domain = entry.removeprefix("WebFetch(domain:").removesuffix(")").removeprefix("*.").removeprefix("api.")
            if domain in schema.BROAD_DOMAINS:
                message = f"{entry} is a way out for data: the proxy does not look inside TLS"
                yield message, "Allow a narrower host, or a mirror of your own.", layer.file, key


def unsandboxable_tools(case: Case) -> Hits:
    """The project shows no sign of a tool that fails in the sandbox"""
    advice = {
        ("Dockerfile", "compose.yaml", "docker-compose.yml"): "docker does not work in the sandbox",
        ("jest.config.js", "jest.config.ts"): "jest needs --no-watchman in the sandbox",
    }
    if case.host.platform == "macos":
        advice["go.mod", "main.tf"] = "Go programs (gh, gcloud, terraform) fail TLS in the macOS sandbox"
    for names, message in advice.items():
        for path in filter(case.host.disk.exists, (f"{case.host.project.root}/{name}" for name in names)):
            yield message, "Run it in another terminal rather than excluding it.", path, ""


def updates(case: Case) -> Hits:
    """Updates cannot change the boundary unnoticed"""
    frozen = case.is_on("DISABLE_AUTOUPDATER") or case.config.profile.require_verified
    if not frozen:
        channel = case.settings.value("autoUpdatesChannel") or "latest"
        message = f"Claude Code updates itself on the {channel} channel, and a release can move the boundary"
        fix = "Set require_verified = true, or run `sbx-claude sbx verify` after updates."
        yield message, fix, "", "require_verified"


def config_directory(case: Case) -> Hits:
    """The config directory does not hide the login"""
    for _, file in _variable(case, variables.CONFIG_DIR) if case.host.platform == "macos" else ():
        message = "On macOS, setting this looks like a logout, even to its default"
        fix = "Unset it, or log in again."
        yield message, fix, file, variables.CONFIG_DIR


def shell_prefix(case: Case) -> Hits:
    """No shell prefix stands in for a sandbox"""
    for _, file in _variable(case, name := "CLAUDE_CODE_SHELL_PREFIX"):
        message = "This wraps `!`, hooks and MCP servers, but not agent view's jobs"
        fix = "Do not rely on it to contain them."
        yield message, fix, file, f"env.{name}"


AUDITS: tuple[Callable[[Case], Hits], ...] = (
    scrub_variable,
    block_overruled,
    excluded_commands,
    nested_namespaces,
    auto_allow,
    auto_mode_disabled,
    broad_allow_rules,
    review_trust,
    broad_domains,
    unsandboxable_tools,
    updates,
    config_directory,
    shell_prefix,
)


def check_id(audit: Callable[[Case], Hits]) -> str:
    return "audit-" + audit.__name__.replace("_", "-")


def run(case: Case) -> Iterator[Check]:
    """An audit's docstring is what it says when it passes."""
    for audit in AUDITS:
        hits = [Check(check_id(audit), "warn", *hit) for hit in audit(case)]
        yield from hits or [Check(check_id(audit), "pass", audit.__doc__ or "")]
