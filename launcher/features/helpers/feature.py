"""What helpers add to a launch."""

import os

from launcher.base import process
from launcher.claude.settings import Settings
from launcher.features.helpers import discovery, limits, rules, seatbelt
from launcher.model.facts import Host
from launcher.model.feature import Feature
from launcher.model.launch import Launch
from launcher.model.plan import Plan


def _can_enclose(host: Host, settings: Settings) -> bool:
    """On Linux the sandbox's own trial has shown it. On macOS it counts once a write has been seen to fail."""
    if host.platform == "linux":
        return os.uname().machine in ("x86_64", "aarch64") and not settings.value("sandbox.enableWeakerNestedSandbox")
    if not host.helpers:
        return True
    return host.platform == process.PLATFORM and host.disk.once("seatbelt", seatbelt.refuses_a_write)


def _facts(launch: Launch) -> Host:
    host = launch.host._replace(helpers=discovery.find(launch))
    return host._replace(can_enclose=_can_enclose(host, launch.settings))


def _files(plan: Plan) -> dict[str, str]:
    return {name: os.fsdecode(text) for name, text in limits.session_files(plan)}


FEATURE = Feature(facts=_facts, rules=(rules.helper_open, rules.preloaded, rules.file_tools_open), files=_files)
