"""Signs in the project of tools that will fail in the sandbox, each with what mends it."""

import os
import re
from collections.abc import Iterator
from fnmatch import fnmatch

from launcher.base import files
from launcher.model import grants
from launcher.model.launch import Launch

ALLOW = "sbx-claude sbx allow"
ELSEWHERE = "Run it in another terminal rather than excluding it."
NEVER_WORK = {
    "Dockerfile compose.yaml docker-compose.yml": "docker does not work in the sandbox",
    "jest.config.js jest.config.ts": "jest needs --no-watchman in the sandbox",
}
ON_MACOS = {"go.mod main.tf": "Go programs (gh, gcloud, terraform) fail TLS in the macOS sandbox"}
# The file that shows a package manager, and the grant that opens its registries.
DOWNLOADERS = {
    "package-lock.json": ("npm", "registries"),
    "pnpm-lock.yaml": ("pnpm", "registries"),
    "yarn.lock": ("yarn", "registries"),
    "uv.lock": ("uv", "registries"),
    "requirements.txt": ("pip", "registries"),
    "go.mod": ("go", "registries"),
    "Cargo.toml": ("cargo", "registries"),
    "pom.xml": ("Maven", "domain HOST"),
    "build.gradle": ("Gradle", "domain HOST"),
    "build.gradle.kts": ("Gradle", "domain HOST"),
}

Sign = tuple[str, str, str]  # a message, a fix and the file


def _hooks_to_fetch(launch: Launch, domains: list[str]) -> Iterator[Sign]:
    host = launch.host
    file = os.path.join(host.project.root, ".pre-commit-config.yaml")
    cache = host.env.get("XDG_CACHE_HOME") or os.path.join(host.home, ".cache")
    # Its list of installed hooks has each repository and revision side by side.
    installed = files.peek(os.path.join(host.env.get("PRE_COMMIT_HOME") or f"{cache}/pre-commit", "db.db"))
    hooks = re.findall(
        rb"""repo:\s*["']?(https?://([^/\s:@]+)[^\s"']*).*?rev:\s*["']?([^\s"']+)""", files.peek(file), re.DOTALL
    )
    missing = (
        name for url, name, rev in hooks if not re.search(re.escape(url) + rb"(:.*?)?" + re.escape(rev), installed)
    )
    for name in dict.fromkeys(map(os.fsdecode, missing)):
        if not any(fnmatch(name, domain.removesuffix(":443")) for domain in domains):
            fix = f"Run `pre-commit install-hooks` in another terminal, or `{ALLOW} domain {name}`."
            yield f"Commits will fail: pre-commit has to fetch a hook from {name}", fix, file


def signs(launch: Launch) -> Iterator[Sign]:
    host, domains = launch.host, [name for name, *_ in grants.domains(launch.unrouted())]

    def present(names: str) -> list[str]:
        found = (os.path.join(host.project.root, name) for name in names.split())
        return [path for path in found if host.disk.exists(path)]

    for names, message in (NEVER_WORK | (ON_MACOS if host.platform == "macos" else {})).items():
        yield from ((message, ELSEWHERE, path) for path in present(names))
    for name, (tool, grant) in () if domains else DOWNLOADERS.items():
        for path in present(name):
            if not host.disk.is_empty_file(path):  # a placeholder
                yield f"{tool} cannot download packages, since no domain is allowed", f"Run `{ALLOW} {grant}`.", path
    yield from _hooks_to_fetch(launch, domains)
