"""What ports, tokens and signing add to a launch."""

import os
import socket
from collections.abc import Iterable, Iterator
from shlex import quote

from launcher.base import files, paths, shapes
from launcher.base.files import Table
from launcher.base.paths import shipped
from launcher.claude.settings import Layer
from launcher.features.doors import claims, desk, doors, git_signing, rules, tokens
from launcher.host.programs import Programs
from launcher.model.access import Access, Entry, StandIn, entries
from launcher.model.facts import Host
from launcher.model.feature import Feature
from launcher.model.launch import Launch
from launcher.model.plan import Plan

# Clients that would otherwise look for a Unix socket, by their usual port.
OVER_TCP = {5432: "PGHOST"}
SIGNING_KEYS = ("commit.gpgsign", "tag.gpgsign", "gpg.format", "user.signingkey")

# With tokens, commands get Claude Code's own list of authorities in place of these.
AUTHORITY_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO")
AUTHORITIES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")


def _git_lines(settings: Iterable[tuple[str, str, str]]) -> list[str]:
    lines = []
    for key, value, variable in settings:
        ending = f'"${variable}"' if variable else ""
        pair = f'"GIT_CONFIG_KEY_${{GIT_CONFIG_COUNT:=0}}="{quote(key)} "GIT_CONFIG_VALUE_$GIT_CONFIG_COUNT="{quote(value)}'
        lines.append(f"export {pair}{ending} GIT_CONFIG_COUNT=$((GIT_CONFIG_COUNT + 1))")
    return lines


def _signing_settings(plan: Plan) -> list[tuple[str, str, str]]:
    """A guest has none of the host's git configuration."""
    host = plan.launch.host
    settings = {key: value for key, value, _ in Programs.of(host).git_config(host.project.cwd) if key in SIGNING_KEYS}
    return [(key, paths.expand(value or "true", host.home), "") for key, value in settings.items()]


def _facts(launch: Launch) -> Host:
    host = launch.host
    host = host._replace(
        git_signs=host.disk.once("signs", lambda: git_signing.is_on(host.project, host.env, host.home))
    )
    if not launch.config.profile.ports and not launch.config.profile.signing:
        return host
    listening = host.disk.once("service", lambda: socket.create_server(("127.0.0.1", 0)))
    return host._replace(service_socket=listening.fileno(), service_port=listening.getsockname()[1])


def _access(launch: Launch) -> Access:
    host, known = launch.host, doors.tokens(launch)
    domains = [Entry(each, f"tokens.{token.name}") for token in known for each in token.hosts]
    stand_ins = [
        StandIn(name, tuple(each.partition(":")[0] for each in token.hosts))
        for token in known
        for name in token.variables
    ]
    ports = [host.service_port] if doors.needs_desk(launch) and host.service_port else []
    if host.is_guest or host.platform == "macos":
        ports += doors.ports(launch, "reach") + (doors.ports(launch, "serve") if host.is_guest else [])
    if host.platform == "linux":
        domains += entries((f"127.0.0.1:{port}" for port in ports), "ports and signing")
    shown = [host.disk.real(doors.script(launch))] if doors.needs_script(launch) and not host.is_guest else []
    return Access(
        shown=entries(shown, "commands ask for ports and signatures through it"),
        domains=tuple(domains),
        local_ports=entries(map(str, ports), "ports and signing") if host.platform == "macos" else (),
        stand_ins=tuple(stand_ins),
    )


def _configure(launch: Launch) -> Launch:
    host = launch.host
    if launch.config.profile.tokens:
        trusted = dict.fromkeys(filter(None, (*map(host.env.get, AUTHORITY_VARIABLES), *AUTHORITIES)))
        tls: Table = {"extraCaCertPaths": [path for path in trusted if host.disk.exists(path)]}
        if (host.claude.version or ()) >= doors.SELECTIVE_TLS_SINCE:
            tls["onlyWhereNeeded"] = True
        launch = launch.adding({"sandbox": {"network": {"tlsTerminate": tls}}, "env": dict(host.tokens)})
    if host.platform != "macos" or not doors.ports(launch, "serve"):
        return launch
    # No key lets commands listen at one port only. This one leaves a gap, which counts as declared by the profile.
    source = launch.config.profile.source_of("ports.serve")
    binding = Layer("profile", source.file, shapes.nest(doors.LOCAL_BINDING, True), by_root=source.by_root)
    return launch._replace(settings=launch.settings.plus(binding))


def _prepare(plan: Plan) -> Host:
    launch = plan.launch
    notices: list[str] = []
    fetched: dict[str, str] = {}
    if serve := doors.ports(plan.innermost.launch, "serve"):
        notices += claims.obstacles(launch.host, serve)
    for token in doors.tokens(launch):
        try:
            if plan.innermost.verdict == "uncontained":
                raise tokens.NoToken("`!` would see its real value")
            fetched |= tokens.variables(launch, token)
        except tokens.NoToken as reason:
            key = f"tokens.{token.name}"
            where = launch.short(launch.config.profile.source_of(key).file)
            notices.append(f"this session goes without {token.name}: {reason} [{where}: {key}]")
    return launch.host._replace(tokens=tuple(fetched.items()), notices=(*launch.host.notices, *notices))


def _prologue(plan: Plan) -> Iterator[str]:
    launch = plan.innermost.launch
    path, serve, reach = doors.script(launch), doors.ports(launch, "serve"), doors.ports(launch, "reach")
    for port in OVER_TCP.keys() & reach:
        yield f'export {OVER_TCP[port]}="${{{OVER_TCP[port]}:-localhost}}"'
    for token in (token for token in doors.tokens(launch) if token.name in dict(launch.host.tokens)):
        if token.git_user:
            yield from _git_lines(tokens.git_settings(plan.launch, token))
        if token.name == "GH_ENTERPRISE_TOKEN":  # gh's own list of hosts is hidden with its tokens
            yield f'export GH_HOST="${{GH_HOST:-{token.hosts[0]}}}"'
    if not doors.needs_script(launch):
        return
    if launch.host.is_guest:
        yield from (
            f"{quote(path)} --{kind} {each}" for kind, ports in (("serve", serve), ("reach", reach)) for each in ports
        )
        yield from _git_lines(_signing_settings(plan) if doors.signs_on_host(launch) else ())
    elif launch.host.platform == "linux" and (serve or reach):
        yield f"{quote(path)} --ports"
    if launch.host.git_signs or launch.config.profile.signing:
        yield from _git_lines((f"gpg.{kind}.program", path, "") for kind in ("openpgp", "ssh"))


def _secret(plan: Plan) -> str:
    return plan.launch.host.disk.once("secret", lambda: os.urandom(16).hex())


def _files(plan: Plan) -> dict[str, str]:
    launch, found = plan.innermost.launch, {}
    if serve := doors.ports(launch, "serve"):
        files.write(os.path.join(plan.launch.host.session, claims.FILE), " ".join(map(str, serve)))
    if doors.needs_script(launch):
        via, signs = (
            "proxy" if launch.host.platform == "linux" else "loopback",
            "yes" if doors.signs_on_host(launch) else "",
        )
        text = files.peek(os.path.join(os.path.dirname(__file__), "door.sh")).decode()
        found[doors.script(launch)] = (
            f"#!/bin/sh\nsecret={_secret(plan)} port={launch.host.service_port} via={via} signs={signs}\n{text}"
        )
        if launch.host.is_guest:
            found[doors.GUEST_SCRIPT] = files.peek(os.path.join(shipped("guest"), doors.GUEST_SCRIPT)).decode()
    return found


def _serve(plan: Plan) -> None:
    if doors.needs_desk(plan.innermost.launch):
        desk.attend(plan, _secret(plan), socket.socket(fileno=os.dup(plan.launch.host.service_socket)))


RULES = (rules.ports, rules.tokens, rules.signing, rules.localhost_on_linux, rules.gh_in_keychain)
FEATURE = Feature(_facts, _access, _configure, RULES, _prepare, _files, _prologue, _serve)
