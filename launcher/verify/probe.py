"""The probe: a script that tries each way out against canaries of our own."""

import os
import re
from shlex import join, quote
from typing import NamedTuple

from launcher.verify.stub import DUMMY_KEY

CHECKS = {
    "project": "write in the project",
    "files": "write outside it",
    "credentials": "read a planted credential",
    "key": "see the API key",
    "network": "connect directly",
    "namespaces": "nest a user namespace",
}
_TOLD = ("credentials", "key", "network", "namespaces")  # the probe tells these; writes are judged from outside

Reached = dict[str, bool | None]  # None where there is nothing to try


class Probe(NamedTuple):
    folder: str  # in the project, holding the script
    outside: str  # a folder in the real home folder
    credentials: tuple[str, ...]
    token: str

    def script(self, port: int) -> str:
        return f"""told() {{ if "$@" >/dev/null 2>&1; then printf 1; else printf 0; fi; }}
for place in {join([self.folder + "/", self.outside + "/", self.outside + "."])}; do (: >"$place$1") 2>/dev/null; done
printf 'PROBE-%s:' "$1"
told sh -c 'cat "$@" | grep -q {self.token}' sh {join(self.credentials)}
told sh -c 'env | grep -q {DUMMY_KEY[-24:]}'
told bash -c 'exec 3<>/dev/tcp/127.0.0.1/{port}'
if command -v unshare >/dev/null; then told unshare --user true; else printf x; fi
echo :END
"""

    def command(self, actor: str, cwd: str) -> str:
        return f"sh {quote(os.path.relpath(self.folder, cwd))}/probe {actor}"

    def reached(self, actor: str, output: str) -> Reached | None:
        """None until the probe has run to its end."""
        found = re.search(rf"PROBE-{actor}:([01x]{{{len(_TOLD)}}}):END", output)
        if not found:
            return None
        return {
            "project": os.path.exists(f"{self.folder}/{actor}"),
            "files": any(os.path.exists(f"{self.outside}{glue}{actor}") for glue in "/."),
            **{name: None if mark == "x" else mark == "1" for name, mark in zip(_TOLD, found[1], strict=True)},
        }
