"""Open a launch's doors. Only a launch that has some imports this."""

import os
from collections.abc import Iterable, Iterator
from shlex import quote

from launcher.base import files, paths, shapes
from launcher.base.data import shipped
from launcher.base.files import Table
from launcher.base.lean_typing import NamedTuple
from launcher.claude import keys
from launcher.model import doors
from launcher.model.plan import Plan
from launcher.run import detached

# Clients that would otherwise look for a Unix socket, by their usual port.
OVER_TCP = {5432: "PGHOST"}
SIGNING_KEYS = ("commit.gpgsign", "tag.gpgsign", "gpg.format", "user.signingkey")


class Opened(NamedTuple):
    settings: Table  # further ones, with the tokens' real values
    prologue: list[str]  # shell lines to run before each command; they go on a command line
    files: dict[str, str]  # for the session's folder
    notices: list[str]


def _git_lines(settings: Iterable[tuple[str, str, str]]) -> list[str]:
    lines = []
    for key, value, variable in settings:
        ending = f'"${variable}"' if variable else ""
        pair = f'"GIT_CONFIG_KEY_${{GIT_CONFIG_COUNT:=0}}="{quote(key)} "GIT_CONFIG_VALUE_$GIT_CONFIG_COUNT="{quote(value)}'
        lines.append(f"export {pair}{ending} GIT_CONFIG_COUNT=$((GIT_CONFIG_COUNT + 1))")
    return lines


def _with_tokens(plan: Plan, opened: Opened) -> Opened:
    from launcher.run.doors import tokens

    launch = plan.launch
    env: dict[str, str] = {}
    for token in doors.tokens(launch):
        try:
            if plan.innermost.verdict == "uncontained":
                raise tokens.NoToken("`!` would see its real value")
            env |= tokens.variables(launch, token)
        except tokens.NoToken as reason:
            key = f"tokens.{token.name}"
            where = launch.short(launch.config.profile.source_of(key).file)
            opened.notices.append(f"this session goes without {token.name}: {reason} [{where}: {key}]")
            continue
        if token.git_user:
            opened.prologue.extend(_git_lines(tokens.git_settings(launch, token)))
        if token.name == "GH_ENTERPRISE_TOKEN":  # gh's own list of hosts is hidden with its tokens
            opened.prologue.append(f'export GH_HOST="${{GH_HOST:-{token.hosts[0]}}}"')
    return opened._replace(settings=shapes.merge(opened.settings, {"env": env}))


def _leave_desk(plan: Plan, secret: str) -> int:
    """Returns its port."""
    import socket

    def attend(ticks: Iterator[None]) -> None:
        from launcher.run.doors import desk

        desk.attend(plan, secret, listening, lambda: detached.wait(ticks))

    with socket.create_server(("127.0.0.1", 0)) as listening:
        detached.leave(attend, keep=listening.fileno())
        return int(listening.getsockname()[1])


def _signing_settings(plan: Plan) -> list[tuple[str, str, str]]:
    """A guest has none of the host's git configuration."""
    from launcher.host.programs import Programs

    host = plan.launch.host
    settings = {key: value for key, value, _ in Programs.of(host).git_config(host.project.cwd) if key in SIGNING_KEYS}
    return [(key, paths.expand(value or "true", host.home), "") for key, value in settings.items()]


def _with_script(plan: Plan, opened: Opened) -> Opened:
    launch, secret, port = plan.innermost.launch, "", 0
    path, linux = doors.script(launch), launch.host.platform == "linux"
    serve, reach = (doors.ports(launch, kind) for kind in ("serve", "reach"))
    if doors.needs_desk(launch):
        secret = os.urandom(16).hex()
        port = _leave_desk(plan, secret)
        through = [f"127.0.0.1:{each}" for each in (port, *(serve + reach if launch.host.is_guest else ()))]
        way = shapes.nest(keys.DOMAINS, through) if linux else shapes.nest(doors.LOCAL_PORTS, [port])
        opened = opened._replace(settings=shapes.merge(opened.settings, way))
    if launch.host.is_guest:
        opened.prologue.extend(
            f"{quote(path)} --{kind} {each}" for kind, ports in (("serve", serve), ("reach", reach)) for each in ports
        )
        opened.files[doors.GUEST_SCRIPT] = files.peek(os.path.join(shipped("guest"), doors.GUEST_SCRIPT)).decode()
        opened.prologue.extend(_git_lines(_signing_settings(plan) if doors.signs_on_host(launch) else ()))
    elif linux and (serve or reach):
        opened.prologue.append(f"{quote(path)} --ports")
    if launch.host.git_signs or launch.config.profile.signing:
        opened.prologue.extend(_git_lines((f"gpg.{kind}.program", path, "") for kind in ("openpgp", "ssh")))
    values = f"secret={secret} port={port} via={'proxy' if linux else 'loopback'} signs={'yes' * doors.signs_on_host(launch)}"
    opened.files[path] = (
        f"#!/bin/sh\n{values}\n" + files.peek(os.path.join(os.path.dirname(__file__), "door.sh")).decode()
    )
    return opened


def open_all(plan: Plan) -> Opened:
    """The session's folder must exist."""
    launch, opened = plan.innermost.launch, Opened({}, [], {}, [])
    for port in OVER_TCP.keys() & doors.ports(launch, "reach"):
        opened.prologue.append(f'export {OVER_TCP[port]}="${{{OVER_TCP[port]}:-localhost}}"')
    if serve := doors.ports(launch, "serve"):
        from launcher.run.doors import claims

        opened.notices.extend(claims.stake(plan.launch.host, serve))
    if launch.config.profile.tokens:
        opened = _with_tokens(plan, opened)
    if doors.needs_script(launch):
        opened = _with_script(plan, opened)
    # An excluded command gets these lines too, and needs none of them.
    return opened._replace(prologue=['if [ -n "${SANDBOX_RUNTIME-}" ]; then :', *opened.prologue, "fi"])
