"""The plan of a launch: its route, final command line, environment, settings and verdict."""

from launcher.base import shapes
from launcher.base.errors import Failure
from launcher.base.files import Table
from launcher.base.lean_typing import Literal, NamedTuple
from launcher.base.names import RouteName, Verdict
from launcher.claude import variables, versions
from launcher.model import findings
from launcher.model.findings import Finding
from launcher.model.guest import Guest
from launcher.model.launch import Launch


class InGuest(NamedTuple):
    guest: Guest
    inner: "Plan"


# Become the command; the same, for one that leaves a background session; run it and attach; attach and no more.
Start = Literal["replace", "detach", "attach", "join"] | InGuest | Failure


class Plan(NamedTuple):
    launch: Launch  # with the route's settings in it
    route: RouteName
    argv: tuple[str, ...]
    start: Start = "replace"
    findings: tuple[Finding, ...] = ()
    proven: bool = False  # each promise was shown to be kept, or a finding names the gap
    links: tuple[tuple[str, str], ...] = ()  # links that the sandbox loses, with their targets
    chosen: RouteName = "direct"  # the route that was asked for or picked, which may hand -p to another
    why: str = ""
    refusal: str = ""
    measured: str = ""  # when `sbx verify` measured this binary, route and set of settings

    @property
    def verdict(self) -> Verdict:
        return findings.lowered("contained" if self.proven else "unknown", self.findings)

    @property
    def innermost(self) -> "Plan":
        """The plan that Claude Code itself is started by."""
        return self.start.inner if isinstance(self.start, InGuest) else self

    @property
    def configured(self) -> bool:
        return self.launch.configured and not isinstance(self.start, Failure)

    @property
    def summary(self) -> Table:
        """What every report says of a launch."""
        version, name = versions.spell(self.launch.host.claude.version), self.launch.config.profile.name
        return {"verdict": self.verdict, "profile": name, "route": self.route, "version": version}

    @property
    def exports(self) -> dict[str, str]:
        return {f"SBX_CLAUDE_{name.upper()}": value for name, value in self.summary.items() if name != "version"}

    @property
    def settings(self) -> Table:
        """The content of the file that --settings names."""
        table: Table = shapes.merge(self.innermost.launch.settings.ours(), {"env": self.exports})
        return table if self.configured else {}

    @property
    def env(self) -> dict[str, str]:
        """The changes to the environment."""
        changes = dict(self.launch.config.profile.env)
        if not self.configured:
            return changes
        ours = self.settings["env"]
        changes |= {name: str(ours[name]) for name in (variables.SCRUB, variables.NO_AGENT_VIEW) if name in ours}
        changes["PWD"] = self.launch.host.project.cwd
        # A supervisor hands its environment to sessions that are not ours, which must not inherit our verdict.
        return changes if self.start in ("detach", "attach") else changes | self.exports

    def adding(self, *more: Finding) -> "Plan":
        return self._replace(findings=findings.ordered((*self.findings, *more)))

    def with_setting(self, key: str, value: object) -> "Plan":
        """With one setting changed after it was judged."""
        return self._replace(launch=self.launch.adding(shapes.nest(key, value)))
