"""Make the plan of a launch. This reads and changes nothing."""

from launcher.base.names import RouteName
from launcher.claude import versions
from launcher.claude.arguments import ClaudeArgs
from launcher.config.selection import Config
from launcher.model.facts import Host
from launcher.model.launch import Launch, requested
from launcher.model.plan import Plan
from launcher.routes import auto, common, vm
from launcher.rules import forbidden, prompts

ROUTES: dict[RouteName, common.Route] = {**auto.ON_THE_HOST, "vm": vm.ROUTE}


def _refusal(launch: Launch, route: RouteName) -> str:
    profile, policy, version = launch.config.profile, launch.config.policy, launch.host.claude.version
    if not policy.allows(profile.name):
        return f"{policy.file} does not allow the profile {profile.name}; it allows {', '.join(policy.allowed_profiles or ())}"
    if route not in policy.allowed_routes:
        return f"{policy.file} does not allow the {route} route; it allows {', '.join(policy.allowed_routes)}"
    if profile.min_version > (version or ()):
        file = policy.file if policy.min_version == profile.min_version else profile.source_of("min_version").file
        return (
            f"{launch.short(file)}: min_version needs Claude Code {versions.spell(profile.min_version)}, "
            f"and this is {versions.spell(version)}; run `claude update`"
        )
    if policy.grants is not None:
        return forbidden.refusal(launch)
    return ""


def _subcommand(launch: Launch) -> Plan:
    argv = (launch.host.claude.path, *launch.args.words)
    plan = Plan(launch, "direct", argv, why="the arguments go to Claude Code as they are")
    if launch.kind == "manage":
        return plan._replace(why="a management command has no `!` prompt", proven=True)
    if launch.kind == "attach":  # it stays unknown until the session itself has been judged
        return plan._replace(route="background", start="join", refusal=_refusal(launch, "background"))
    return plan._replace(refusal=_refusal(launch, "direct")).adding(prompts.UNCOVERED[launch.kind])


def make(host: Host, config: Config, user_args: ClaudeArgs) -> Plan:
    launch = requested(host, config, user_args)
    if not launch.configured and (launch.kind, config.profile.route) != ("attach", "vm"):
        return _subcommand(launch)
    plan = auto.plan(launch, ROUTES)
    return plan._replace(refusal=_refusal(launch, plan.chosen) or plan.refusal)


def judged(plan: Plan) -> Plan:
    return common.judged(plan, ROUTES[plan.route])
