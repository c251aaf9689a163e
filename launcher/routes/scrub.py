"""The scrub variable, which sandboxes `!` on Linux, with the write fence and agent view closed."""

from collections.abc import Iterator

from launcher.claude import placeholders, variables
from launcher.model.findings import ALWAYS, Finding, removal
from launcher.model.launch import Launch
from launcher.model.plan import Plan
from launcher.render import fence
from launcher.routes import common
from launcher.rules import prompts

COSTS = (
    "permission mode is manual; package.json, lock files, .env*, scripts/ and .github/ are read-only; "
    "agent view and --worktree are off; empty placeholder files exist until the session ends"
)


def unavailable(launch: Launch) -> Iterator[Finding]:
    if launch.host.platform != "linux":
        message, fix = "The scrub variable does not cover `!` on macOS", "Use the background or vm route."
        yield Finding(
            "scrub-unsupported", "uncontained", message, fix, launch.config.profile.source_of("route").file, "route"
        )
    elif not launch.scrubbed:
        layer = launch.variable(variables.SCRUB)[1]
        message = "The scrub variable is turned off, so `!` runs outside the sandbox"
        fix = removal(layer, otherwise="use the background route")
        yield Finding("scrub-disabled", "uncontained", message, fix).at(layer, f"env.{variables.SCRUB}")


def mode_conflict(launch: Launch) -> Iterator[Finding]:
    if mode := launch.named_mode:
        message = f"The scrub route forces manual permission mode, so {mode[0]} mode will not apply"
        yield Finding("mode-conflict", "note", message, "Use the background route.", *mode[1:], say=ALWAYS)


def in_the_way(launch: Launch) -> str | None:
    """The work that the variable would stop in this project. Another session's placeholders do not count."""
    project, disk = launch.host.project, launch.host.disk
    if not project.git_dir:
        return "keep `git init`, `npm init` and the like from working in a folder that is no repository"
    if project.uses_npm:
        return "make the project's package.json read-only"
    folders = dict.fromkeys((project.cwd, project.root))
    for path in (f"{folder}/{name}" for folder in folders for name in placeholders.SCRUB_READ_ONLY):
        if disk.exists(path) and (disk.entries(path) if disk.is_folder(path) else not disk.is_empty_file(path)):
            return f"make {path.removeprefix(project.root + '/')} read-only, so that no checkout or pull can change it"
    return None


def read_only(launch: Launch) -> Iterator[Finding]:
    if launch.kind == "session" and launch.scrubbed and (work := in_the_way(launch)):
        message = f"The scrub route will {work}"
        yield Finding("scrub-read-only", "note", message, "Use the background route.", key="route", say=ALWAYS)


def _fence_findings(launch: Launch, built: fence.Fence) -> Iterator[Finding]:
    fix = "Use the background route."
    for folder in built.gaps:
        message = f"The write fence cannot close {launch.short(folder)}: commands can create files directly in it"
        yield Finding("fence-gap", "partial", message, fix, key="route", opens=("files",))
    if built.is_large:
        hidden = f", and {built.left_hidden} of them stay hidden" if built.left_hidden else ""
        yield Finding(
            "fence-large", "note", f"The write fence has {built.size} entries, which slows every command{hidden}", fix
        )


def set_up(launch: Launch) -> Plan:
    plan = common.sandboxed(launch, "scrub", scrub="1").with_settings(common.NO_AGENT_VIEW)
    plan = common.with_obstacles(plan, unavailable, prompts.agent_view_open, mode_conflict, read_only)
    if launch.host.platform != "linux":
        return plan
    built = fence.around(plan.launch)
    filesystem = {"denyWrite": built.deny_write, "denyRead": built.deny_read, "allowRead": built.allow_read}
    plan = plan.with_settings({"sandbox": {"filesystem": filesystem}})._replace(lost_links=tuple(built.links))
    if launch.args.has("--worktree"):
        plan = plan._replace(
            refusal="Claude Code cannot make a worktree on the scrub route; use `--profile background`"
        )
    return plan.adding(*_fence_findings(launch, built))


def is_forced(launch: Launch) -> bool:
    """Whether settings that outrank ours turn the variable on, which then needs its fence even with no `!` prompt."""
    return launch.adding({"env": {variables.SCRUB: "0"}}).scrubbed


ROUTE = common.Route("scrub", COSTS, set_up)
