"""What the profile's ports, tokens and signing open, and the walls that one of them would open."""

from collections.abc import Iterator

from launcher.claude import keys, variables
from launcher.features.doors import doors
from launcher.model.findings import ALWAYS, Finding
from launcher.model.launch import Launch

ALLOW = "sbx-claude sbx allow"
LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
OPENS = {
    "serve": "A command's server answers at the host's localhost:{}",
    "reach": "Commands can connect to the host's localhost:{}, and do whatever that service lets them",
}


def _closed(what: str, reason: str, file: str, key: str) -> Finding:
    fix = "Remove it, or change what stands in its way."
    return Finding("door-closed", "note", f"{what} stays closed: {reason}", fix, file, key, say=ALWAYS)


def ports(launch: Launch) -> Iterator[Finding]:
    for kind, opens in OPENS.items() if launch.config.profile.ports else ():
        for port, source in launch.config.profile.entries(key := f"ports.{kind}"):
            if reason := doors.why_closed(launch, kind, port):
                yield _closed(f"Port {port}", reason, source.file, key)
                continue
            message = opens.format(port)
            if kind == "serve" and launch.host.platform == "macos":
                message += ". On macOS that takes allowLocalBinding, which opens every port of localhost"
            fix = f"Remove it from `{key}` when it is no longer needed."
            yield Finding("port-open", "note", message, fix, source.file, key, health="pass")


def tokens(launch: Launch) -> Iterator[Finding]:
    for token in doors.tokens(launch):
        key = f"tokens.{token.name}"
        source, hosts = launch.config.profile.source_of(key), ", ".join(token.hosts)
        if token.name in variables.MODEL_KEYS + variables.BEDROCK_KEYS * launch.is_on(variables.BEDROCK):
            message, fix = f"Commands can have the model's API key sent to {hosts}", "Remove that token."
            yield Finding("key-visible", "partial", message, fix, source.file, key, ("key",), True, source.by_root)
        elif launch.settings.value(doors.MANAGED_HOSTS) is True:
            message = f"{token.name} works only at hosts that managed settings allow"
            yield Finding("door-closed", "note", message, f"Ask the administrator for {hosts}.", source.file, key)
        else:
            message = f"Commands cannot read {token.name}, but can do at {hosts} all that it permits"
            fix = "Give the token no more rights than the work needs."
            yield Finding("token-passed", "note", message, fix, source.file, key, health="pass")


def signing(launch: Launch) -> Iterator[Finding]:
    if launch.config.profile.signing:
        file = launch.config.profile.source_of("signing").file
        if reason := doors.why_local_is_closed(launch):
            yield _closed("Signing", reason, file, "signing")
        else:
            message = "Commands can have commits and tags signed with your key, which stays on the host"
            yield Finding("signing-open", "note", message, "Read them before you push.", file, "signing", health="pass")
    elif launch.host.git_signs:
        message = "Git is set to sign, and commands cannot use your key, so their commits will fail"
        yield Finding("signing-needed", "note", message, f"Run `{ALLOW} signing`.")


def localhost_on_linux(launch: Launch) -> Iterator[Finding]:
    if launch.host.platform != "linux":
        return
    asking = [(doors.LOCAL_BINDING, layer) for on, layer in launch.settings.everywhere(doors.LOCAL_BINDING) if on]
    domains = launch.settings.entries(keys.DOMAINS)
    asking += [
        (keys.DOMAINS, layer)
        for domain, layer in domains
        if domain in LOOPBACK or str(domain).rpartition(":")[0] in LOOPBACK
    ]
    for key, layer in asking:
        message = "On Linux each command has a localhost of its own, which this setting does not join to the host's"
        fix = f"List the port under [ports], with `{ALLOW} reach PORT` or `{ALLOW} serve PORT`."
        once = None if launch.config.profile.ports else ("localhost", layer.file)
        yield Finding("localhost-closed", "note", message, fix, say=once).at(layer, key)


def gh_in_keychain(launch: Launch) -> Iterator[Finding]:
    profile = launch.config.profile
    for name, source in profile.entries("reopen") if launch.host.platform == "macos" else ():
        if name == "gh":
            message = "On macOS gh keeps its token in the Keychain, which `reopen` leaves closed"
            fix = f"Remove it, and run `{ALLOW} github`."
            yield Finding("token-needed", "note", message, fix, source.file, "reopen", say=("gh", source.file))
