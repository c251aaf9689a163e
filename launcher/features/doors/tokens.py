"""Fetch the real values of `[tokens]`, and have git use them."""

import base64
import os
from collections.abc import Iterator
from fnmatch import fnmatchcase

from launcher.base import paths
from launcher.features.doors.doors import Token
from launcher.host import remotes
from launcher.host.programs import Programs
from launcher.model.launch import Launch

SECONDS = 10  # a password manager may wait for a fingerprint


class NoToken(Exception):
    pass


def _from_program(launch: Launch, token: Token) -> str:
    """It runs outside the sandbox, so nothing of the project may reach it. What it prints is never shown."""
    host, (name, *args) = launch.host, (paths.expand(word, launch.host.home) for word in token.program)
    if not paths.within(host.home, host.project.root) and any(host.project.root + "/" in arg + "/" for arg in args):
        raise NoToken(f"`{name}` is given a path in the project, which commands can edit")
    if not (result := Programs.of(host).run([name, *args], SECONDS)):
        raise NoToken(f"`{name}` is not installed outside the project")
    if result.status is None:
        raise NoToken(f"`{name}` did not answer in {SECONDS} s")
    if result.status:
        raise NoToken(f"`{name}` failed with status {result.status}; run it yourself to see why")
    if not (value := result.text.strip()) or not value.isprintable():
        raise NoToken(f"`{name}` did not print one line")
    return value


def variables(launch: Launch, token: Token) -> dict[str, str]:
    value = _from_program(launch, token) if token.program else launch.variable(token.name)[0]
    if not value:
        raise NoToken("the variable is not set")
    basic = base64.b64encode(os.fsencode(f"{token.git_user}:{value}")).decode()
    return dict(zip(token.variables, (value, basic), strict=False))


def git_settings(launch: Launch, token: Token) -> Iterator[tuple[str, str, str]]:
    """Each is a key, a value, and a variable whose stand-in goes at the value's end."""
    for host in token.hosts:
        yield f"http.https://{host}/.extraHeader", "Authorization: Basic ", token.for_git
        name = host.partition(":")[0]
        yield from (
            (f"url.https://{host}/.insteadOf", over_ssh, "") for over_ssh in (f"git@{name}:", f"ssh://git@{name}/")
        )
    # The longest match wins, so a whole address also beats a rule of the user's that turns HTTPS into SSH.
    for remote in remotes.of(Programs.of(launch.host)):
        if remote.url.startswith("https:") and "@" in remote.url:
            continue  # it has a login of its own, which must not get onto a command line
        if any(fnmatchcase(remote.host, host) for host in token.hosts):
            yield from ((f"url.{remote.https}.{rule}", remote.url, "") for rule in ("insteadOf", "pushInsteadOf"))
