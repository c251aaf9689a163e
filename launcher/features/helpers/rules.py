"""Programs that Claude Code starts outside its sandbox, and Claude's own file tools."""

from collections.abc import Iterator

from launcher.base import paths
from launcher.base.names import PROMISES
from launcher.claude import keys
from launcher.features.helpers import placement
from launcher.model.findings import Finding
from launcher.model.launch import Launch


def helper_open(launch: Launch) -> Iterator[Finding]:
    profile = launch.config.profile
    for helper in placement.open_ones(launch):
        fix = f"Accept it with `sbx-claude sbx allow helper {helper.name}`."
        why = placement.obstacle(launch) or "another shell prefix is in the way"
        if not helper.wrapped:
            why = "Claude Code starts it around the shell prefix"
            fix = "Write it as one line of shell, without `args`. " * (helper.kind == "hook") + fix
        listed = next((key for key in ("trusted", "online") if placement.is_listed(launch, helper, key)), None)
        only_online = listed == "online" and placement.is_enclosed(launch, helper)
        chosen = (
            listed
            if listed == "trusted" or only_online
            else "enclose"
            if profile.helpers.get("enclose") == "none"
            else None
        )
        if chosen:
            why, fix = f"the profile's helpers.{chosen} says so", f"Change helpers.{chosen}."
        where = "with the host's network" if only_online else "outside the sandbox"
        message = f"The {helper.kind} {helper.name} can run the project's code {where}: {why}"
        finding = Finding("helper-open", "partial", message, fix, helper.file, helper.key, declared=bool(chosen))
        sources = [
            source for name, source in profile.entries(f"helpers.{listed}") if placement.is_named(helper, [name])
        ]
        by_root = any(source.by_root for source in sources or [profile.source_of("helpers.enclose")])
        yield finding._replace(by_root=bool(chosen) and by_root, opens=("network",) if only_online else PROMISES)


def preloaded(launch: Launch) -> Iterator[Finding]:
    """The loader runs before any enclosure can."""
    for name in ("LD_PRELOAD", "LD_AUDIT", "LD_LIBRARY_PATH", "DYLD_INSERT_LIBRARIES"):
        value, layer = launch.variable(name)
        places = (
            paths.absolute(part, launch.host.home, launch.host.project.cwd)
            for part in (value or "").replace(" ", ":").split(":")
            if "/" in part or part == "."
        )
        if placement.active(launch) and any(paths.within(place, launch.host.project.root) for place in places):
            message = f"{name} loads the project's code into every helper, before it is enclosed"
            yield Finding("helper-open", "partial", message, f"Unset {name}.", opens=PROMISES).at(layer, f"env.{name}")


def file_tools_open(launch: Launch) -> Iterator[Finding]:
    blocks = (
        launch.settings.value(keys.BLOCK_WRITES) is True
        and launch.settings.version >= keys.KEYS[keys.BLOCK_WRITES].since
    )
    if launch.asks_nobody and not blocks and not launch.host.is_guest:
        message = "In this permission mode, Claude's file tools write outside the working directories without asking"
        yield Finding("file-tools-open", "note", message, f"Set {keys.BLOCK_WRITES}, and update Claude Code.")
