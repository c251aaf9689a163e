"""The plan of a launch: its route, command, environment, settings and verdict. Making one reads and changes nothing."""

import os
from collections.abc import Callable, Iterator
from functools import cache, partial

from launcher import arguments, findings, routes, shapes
from launcher.arguments import Call
from launcher.case import Case
from launcher.claude import schema, variables, versions
from launcher.config.selection import Config
from launcher.errors import Failure
from launcher.files import Table
from launcher.findings import Finding, grants, loosening, machine, notes, prompts
from launcher.host.facts import Host
from launcher.lean_typing import TYPE_CHECKING, NamedTuple
from launcher.routes import Setup, auto, common
from launcher.settings import REPOSITORY, Layer, Settings, relocated

if TYPE_CHECKING:
    from launcher.vm.guest import Guest
    from launcher.vm.lifecycle import Running

RULES = (*machine.RULES, *loosening.RULES, *grants.RULES, *notes.RULES)
CONFIGURED = ("session", "print", "elsewhere")  # the kinds of call that take --settings


class Plan(NamedTuple):
    case: Case  # with the route's settings in it
    why: str
    findings: tuple[Finding, ...] = ()
    setup: Setup = Setup({})
    interactive_route: str = "direct"  # differs from the route under -p
    refusal: str = ""
    measured: str = ""  # when `sbx verify` measured this binary, route and set of settings
    # On the vm route:
    inner: "Plan | None" = None  # the launch inside the guest
    guest: "Guest | None" = None
    failure: Failure | None = None  # why there can be no guest
    running: "Running | None" = None

    @property
    def route(self) -> str:
        return self.case.route

    @property
    def verdict(self) -> str:
        return findings.verdict(self.findings)

    @property
    def configured(self) -> bool:
        """Whether Claude Code gets our settings. Subcommands do not."""
        return self.case.kind in CONFIGURED

    @property
    def argv(self) -> list[str]:
        return self.inner.argv if self.inner else [self.case.host.claude.path, *self.setup.flags, *self.case.call.args]

    @property
    def exports(self) -> dict[str, str]:
        return common.exports(self.case.config.profile.name, self.route, self.verdict)

    @property
    def settings(self) -> Table:
        """The content of the file that --settings names."""
        if not self.configured or self.failure:
            return {}
        table: Table = shapes.merge((self.inner or self).case.settings.ours(), {"env": self.exports})
        return table

    @property
    def env(self) -> dict[str, str]:
        """The changes to the environment."""
        changes = dict(self.case.config.profile.env)
        if not self.configured or self.failure:
            return changes
        ours = self.settings["env"]
        changes |= {name: str(ours[name]) for name in (variables.SCRUB, variables.NO_AGENT_VIEW) if name in ours}
        changes["PWD"] = self.case.host.project.cwd
        # A supervisor hands its environment to sessions that are not ours, which must not inherit our verdict.
        return changes if self.route == "background" else changes | self.exports

    def adding(self, *more: Finding) -> "Plan":
        return self._replace(findings=tuple(findings.ordered((*self.findings, *more))))


def repository_domains(layers: "tuple[Layer, ...] | list[Layer]") -> list[str]:
    lists = (
        shapes.lookup(layer.data, schema.DOMAINS)
        for layer in layers
        if layer.scope in REPOSITORY and not layer.rejected
    )
    return list(dict.fromkeys(domain for domains in lists for domain in domains or ()))


def base_case(host: Host, config: Config, users: Call) -> Case:
    """The launch before any route has added to it."""
    kind, root = users.kind(host.claude.version), host.project.root
    call = users
    if kind in CONFIGURED:
        call = arguments.with_settings(config.profile.args, users, os.path.join(host.session, common.SETTINGS))
        # The profile's own arguments can ask for -p or --exec too.
        if (asked := call.kind(host.claude.version)) in ("print", "exec", "elsewhere"):
            kind = asked
    layers = [*host.layers, *config.profile.layers(root)]
    if config.policy.settings:
        layers.append(Layer("policy", config.policy.file, relocated(config.policy.settings, root), root, by_root=True))
    if approved := [domain for domain in repository_domains(host.layers) if domain in config.trust.domains]:
        layers.append(Layer("profile", "sbx trust", shapes.nest(schema.DOMAINS, approved)))
    return Case(host, config, call, kind, Settings(layers, host.claude.version))


def tiers(case: Case) -> Iterator[Case]:
    """The case under each managed tier that may be in force. Whether a cached server policy applies is not ours to see."""
    yield case
    layers = case.settings.layers
    if any(layer.scope == "server" for layer in layers):
        for dropped in ("server", "managed"):
            yield case._replace(settings=Settings([x for x in layers if x.scope != dropped], case.settings.version))


def judge(case: Case, *rules: findings.Rule) -> list[Finding]:
    return findings.ordered(finding for tier in tiers(case) for finding in findings.apply(rules, tier))


def _with_layer(case: Case, data: Table) -> Case:
    return case._replace(settings=case.settings.plus(Layer("route", "sbx-claude", data)))


def _route_notes(case: Case) -> Iterator[Finding]:
    route = routes.get(case.route)
    if route.costs and case.kind == "session":
        fix = "`sbx-claude sbx use` switches to another profile."
        yield Finding("route-cost", "note", f"On the {route.name} route: {route.costs}", fix, key="route")
    if case.route == "scrub" and (mode := auto.named_mode(case)):
        message = f"The scrub route forces manual permission mode, so {mode[0]} mode will not apply"
        yield Finding("mode-conflict", "note", message, "Use the background route.", *mode[1:])


def _refusal(case: Case, route: str) -> str:
    profile, policy, version = case.config.profile, case.config.policy, case.host.claude.version
    if not policy.allows(profile.name):
        return f"{policy.file} does not allow the profile {profile.name}; it allows {', '.join(policy.allowed_profiles or ())}"
    if route not in policy.allowed_routes:
        return f"{policy.file} does not allow the {route} route; it allows {', '.join(policy.allowed_routes)}"
    if profile.min_version > (version or ()):
        file = policy.file if policy.min_version == profile.min_version else profile.source_of("min_version").file
        return (
            f"{file}: min_version needs Claude Code {versions.spell(profile.min_version)}, "
            f"and this is {versions.spell(version)}; run `claude update`"
        )
    return ""


def _on_route(case: Case, name: str) -> Plan:
    """With what that route finds, apart from what every route would."""
    route = routes.get(name)
    setup = route.set_up(case)
    routed = _with_layer(case, setup.settings)._replace(route=name)
    return Plan(routed, "", (*setup.findings, *judge(routed, route.judge)), setup)


def _choose(case: Case, on_route: Callable[[str], Plan]) -> tuple[str, str]:
    """The route of an interactive session, and why."""
    name, why = case.config.profile.route, f"the profile {case.config.profile.name} names it"
    if name == "auto":
        name, why = auto.choose(case, lambda route: list(on_route(route).findings))
    return ("background", "--bg asks for it") if case.call.detached and name != "vm" else (name, why)


def _on_host(case: Case, name: str, why: str, on_route: Callable[[str], Plan]) -> Plan:
    # Without a prompt no route is needed, unless settings force the scrub variable, which then needs its fence.
    if case.kind != "session" and not (name == "scrub" and case.scrubbed):
        name = "direct"
        why = "there is no `!` prompt, so the strict settings are enough" if case.kind == "print" else why
    plan = on_route(name)._replace(why=why)
    plan = plan.adding(*judge(plan.case, *RULES, prompts.elsewhere))
    last_resort = case.kind == "session" and name == "direct" != case.config.profile.route
    # Say what stands in the way of the route that `auto` would have taken.
    return plan.adding(*on_route("background").findings) if last_resort and plan.verdict != "contained" else plan


def make(host: Host, config: Config, users: Call) -> Plan:
    base = base_case(host, config, users)
    in_guest = base.kind == "attach" and config.profile.route == "vm"
    if base.kind in ("manage", "attach", *prompts.UNCOVERED) and not in_guest:
        return _subcommand(base)
    case = _with_layer(base, common.settings(base))
    on_route = cache(partial(_on_route, case))
    name, why = _choose(case, on_route)
    if name == "vm":
        from launcher.vm import planning

        plan = planning.plan_guest(base, users, why)
    else:
        plan = _on_host(case, name, why, on_route)
    return plan._replace(interactive_route=name, refusal=_refusal(base, name)).adding(*_route_notes(plan.case))


def _subcommand(case: Case) -> Plan:
    if case.kind == "manage":
        return Plan(case, "a management command has no `!` prompt")
    plan = Plan(case, "the arguments go to Claude Code as they are")
    if case.kind == "attach":
        # What the session can reach is added by `running.judge_attach`, which has to read its files.
        return plan._replace(case=case._replace(route="background"), refusal=_refusal(case, "background"))
    return plan._replace(refusal=_refusal(case, "direct")).adding(prompts.UNCOVERED[case.kind])


def with_setting(plan: Plan, key: str, value: object) -> Plan:
    """The plan with one setting changed after it was judged. The policy and managed settings still outrank it."""
    return plan._replace(case=_with_layer(plan.case, shapes.nest(key, value)))
