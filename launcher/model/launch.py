"""One launch, as the routes and the rules see it."""

import os
from typing import NamedTuple

from launcher.base import paths
from launcher.base.files import Table
from launcher.base.names import RouteName
from launcher.base.paths import by_name
from launcher.claude import arguments, cli, keys, variables, versions
from launcher.claude.arguments import ClaudeArgs, Kind
from launcher.claude.settings import Layer, Settings
from launcher.config.selection import Config
from launcher.model.access import Access
from launcher.model.facts import Host

# In a session's folder.
SETTINGS = "settings.json"
COMMAND_ENV = "env.sh"
EXIT_PIPE = "exit-line"
GUARDED = "guarded"  # an empty mark: the guard is in force
NOTICES = "notices"  # what the exit line should say too, one on each line

COMMAND_MARK = ": sbx-claude-command"  # the first line of COMMAND_ENV, and so a part of each command and of no helper


class Launch(NamedTuple):
    host: Host
    config: Config
    user_args: ClaudeArgs
    args: ClaudeArgs  # with the profile's, and our --settings
    kind: Kind
    settings: Settings
    route: RouteName = "direct"  # these two are set as a route is set up
    access: Access = Access()

    @property
    def configured(self) -> bool:
        """Whether Claude Code takes --settings. Subcommands do not."""
        return self.kind in ("session", "print", "elsewhere")

    def variable(self, name: str) -> tuple[str | None, Layer | None]:
        return self.settings.variable(name, self.host.env)

    def written(self, name: str, *dropped: str) -> str:
        """A variable as it would be without the route, and without these scopes."""
        found = (
            value for value, layer in self.settings.everywhere(f"env.{name}") if layer.scope not in ("route", *dropped)
        )
        return str(next(found, self.host.env.get(name, "")))

    def is_on(self, name: str) -> bool:
        return variables.is_on(self.variable(name)[0])

    @property
    def scrubbed(self) -> bool:
        return self.host.platform == "linux" and self.is_on(variables.SCRUB)

    @property
    def agent_view_closed(self) -> bool:
        return self.settings.value("disableAgentView") is True or self.is_on(variables.NO_AGENT_VIEW)

    @property
    def named_mode(self) -> tuple[str, str, str] | None:
        """A permission mode other than manual that the launch asks for: the mode, its file and its key."""
        for flag in ("--dangerously-skip-permissions", "--allow-dangerously-skip-permissions"):
            if self.args.has(flag):
                return "bypassPermissions", "", flag
        if mode := self.args.last("--permission-mode"):
            return None if mode in cli.MANUAL_MODES else (mode, "", "--permission-mode")
        mode, layer = self.settings.winner(keys.MODE)
        return (mode, layer.file, keys.MODE) if layer and mode not in cli.MANUAL_MODES else None

    @property
    def asks_nobody(self) -> bool:
        """Whether the permission mode lets Claude write without a person's yes. Auto is the default, but not on scrub."""
        if mode := self.named_mode:
            return mode[0] in cli.UNATTENDED_MODES and not self.scrubbed
        chosen = self.args.has("--permission-mode") or self.settings.value(keys.MODE)
        return (
            self.kind == "session"
            and not chosen
            and not self.scrubbed
            and self.settings.version >= versions.AUTO_IS_DEFAULT
        )

    def counts(self, key: str) -> bool:
        row = keys.KEYS[key]
        return row.platform in (None, self.host.platform) and (row.under_scrub or not self.scrubbed)

    def adding(self, settings: Table) -> "Launch":
        """With settings of the route's. The policy and managed settings still outrank them."""
        return self._replace(settings=self.settings.plus(Layer("route", "sbx-claude", settings)))

    def unrouted(self) -> "Launch":
        """With only the settings that people wrote."""
        return self._replace(settings=self.settings.without("route"))

    def per_managed_source(self) -> list["Launch"]:
        return [self._replace(settings=settings) for settings in self.settings.per_managed_source()]

    def short(self, path: str) -> str:
        """A path as people are shown it."""
        return paths.shorten(by_name(path), self.host.home)


def requested(host: Host, config: Config, user_args: ClaudeArgs) -> Launch:
    """The launch before any route has added to it."""
    version = host.claude.version
    launch = Launch(host, config, user_args, user_args, user_args.kind(version), Settings(list(host.layers), version))
    if not launch.configured:
        return launch
    args = arguments.with_settings(config.profile.args, user_args, os.path.join(host.session, SETTINGS))
    asked = args.kind(version)  # the profile's own arguments can ask for -p or --exec too
    return launch._replace(args=args, kind=asked if asked in ("print", "exec", "elsewhere") else launch.kind)
