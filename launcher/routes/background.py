"""A background session, in which strict settings cover `!`, with this terminal attached to it."""

from collections.abc import Iterator

from launcher.base.names import Promise
from launcher.claude import variables
from launcher.model.findings import Finding
from launcher.model.launch import Launch
from launcher.model.plan import Plan
from launcher.routes import Route, common, proof
from launcher.rules import machine, prompts
from launcher.rules.loosening import removal

COSTS = (
    "each turn makes one more model request (about 21 KB, to Haiku), for the session's status; the start is slower; "
    "the agent is told that it runs in the background; agent view does not open; --session-id is ignored"
)


def disabled(launch: Launch) -> Iterator[Finding]:
    if launch.agent_view_closed:
        key = "disableAgentView" if launch.settings.value("disableAgentView") else f"env.{variables.NO_AGENT_VIEW}"
        layer = launch.settings.winner(key)[1]
        fix = removal(layer, otherwise="use the vm route")
        yield Finding("background-disabled", "uncontained", "Background sessions are turned off", fix).at(layer, key)


def set_up(launch: Launch) -> Plan:
    # The agent is told to keep its scripts in the session's own folder, so commands have to see them there.
    scratch = {"sandbox": {"filesystem": {"allowRead": [f"{launch.host.config_dir}/jobs/*/tmp"]}}}
    launch, obstacles = (
        common.sandboxed(launch).adding(scratch),
        (prompts.scrub_forced, disabled, machine.guarded_folder),
    )
    if launch.args.detached:
        return common.plan(launch, "background", *obstacles)._replace(start="detach")
    # By default a background session moves its edits to a worktree, and commits and pushes them.
    launch = launch.adding({"worktree": {"bgIsolation": "none"}})
    if not launch.host.terminal:  # Claude Code then behaves as under -p, and there is nothing to attach
        return common.plan(launch, "background", *obstacles)
    return common.plan(launch, "background", *obstacles, flags=("--bg",))._replace(start="attach")


def shows(plan: Plan) -> set[Promise] | None:
    return proof.sandbox(plan, lambda launch: proof.final_args(plan).detached or not launch.host.terminal)


ROUTE = Route(COSTS, set_up, shows, promptless=lambda _: "direct")
