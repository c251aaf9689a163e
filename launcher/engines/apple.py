"""Apple `container`: one light VM for each container."""

import json
import os

from launcher.base import shapes
from launcher.base.errors import Unavailable
from launcher.engines.containers import Containers
from launcher.model.guest import Guest


class Apple(Containers):
    install = "It needs Apple silicon and macOS 26: https://github.com/apple/container"
    revive = "Run `container system start`"

    def check(self) -> None:
        self.must("system", "status", "--format", "json", doing="be reached", fix=self.revive)

    def instances(self, name: str) -> dict[str, bool]:
        listing = self.must("list", "--all", "--format", "json", doing="list containers", fix=self.revive)
        try:
            states = {
                str(shapes.lookup(entry, "configuration.id") or entry["id"]): shapes.lookup(entry, "status.state")
                or entry["status"]
                for entry in json.loads(listing.output)
            }
        except (ValueError, TypeError, KeyError) as error:
            raise Unavailable(f"`container list` printed something unexpected: {listing.text[:200]}") from error
        return {found: state == "running" for found, state in states.items() if found.startswith(name + "-")}

    def build_options(self, guest: Guest) -> list[str]:
        return []

    def run_options(self, guest: Guest) -> list[str]:
        # Its default of 1 GB is too little for Claude Code.
        return ["--user", f"{os.getuid()}:{os.getgid()}", *(() if "memory" in guest.options else ("--memory", "4G"))]

    def _delete(self, instance: str) -> None:
        self.ask("delete", "--force", instance)


BACKEND = Apple
