"""Tools' settings without their secrets, for files that hold both and are therefore hidden.

A tool that lost its private registry would ask the public one, and could install a stranger's package of the same name.
Only the listed keys are copied.
"""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import tomli

from launcher.base import files, terminal
from launcher.base.errors import BadConfig
from launcher.base.secrets import is_secret_line

MAX_COPY = 8192  # a copy travels in one argument with the command
_URL = r"://(?:(?:(?!://)\S)*(?<!/)@)?([^\s/?#,|\"']*)([^\s?#,|\"']*)[^\s,|\"']*"
_PLAIN = frozenset("abcdefghijklmnopqrstuvwxyz./-")
_TOKEN = r"(?=[\w=+-]*[0-9A-Z])[\w=+]{16}|[0-9a-f-]{32}|[\w-]*[A-Z][\w-]*\d[\w-]{10}"


def public(text: str) -> str:
    """Each URL without its user, password and query, and without a path that holds something like a token."""
    if "://" not in text or _PLAIN.issuperset(text.partition("://")[2]):  # which spares a launch the patterns
        return text
    return re.sub(_URL, lambda url: f"://{url[1]}{'/path-hidden/' if re.search(_TOKEN, url[2]) else url[2]}", text)


def _lines(text: str, keys: set[str]) -> str:
    """Of `key = value` lines, with [sections], scopes such as `@team:key`, and further URLs on lines of their own."""
    kept, keeping = [], False
    for line in text.splitlines():
        if not (line[:1].isspace() and re.fullmatch(r"\s+[a-z+]+://\S+\s*", line)):
            key = line.partition("=")[0].strip()
            keeping = (key.partition(":")[2] if key[:1] == "@" else key.partition(":")[0]).replace("_", "-") in keys
        if keeping or (line[:1] + line.rstrip()[-1:] == "[]" and line.rstrip()[1:-1].isalpha()):
            kept.append(public(line.replace("\t", " ").partition(" #")[0].partition(" ;")[0]) + "\n")
    return "".join(kept)


def _yaml(text: str, keys: set[str]) -> str:
    """Of nested mappings, each kept line with those that it stands under."""
    kept: dict[int, str] = {}
    above: list[tuple[int, int, str]] = []
    for number, line in enumerate(re.sub(r"(?m)(^|\s)#.*", "", text).splitlines()):
        if line.strip():
            depth = len(line) - len(line.lstrip())
            above = [*(each for each in above if each[0] < depth), (depth, number, line)]
            if line.partition(":")[0].strip() in keys and all(each[2].rstrip()[-1] == ":" for each in above[:-1]):
                kept |= {each[1]: public(each[2]) + "\n" for each in above}
    return "".join(kept.values())


def _toml(text: str, keys: set[str]) -> str:
    def pairs(table: files.Table) -> list[str]:
        spelled = {key: spell(key, value) for key, value in table.items()}
        return [f"{json.dumps(public(key))} = {value}" for key, value in spelled.items() if value]

    def spell(key: str, value: object) -> str:
        if isinstance(value, dict):
            return f"{{{', '.join(inside)}}}" if (inside := pairs(value)) else ""
        if isinstance(value, list):
            return f"[{', '.join(items)}]" if (items := [*filter(None, (spell(key, item) for item in value))]) else ""
        if key not in keys and not ("URL" in keys and str(value).startswith("https://")):
            return ""
        return json.dumps(public(value) if isinstance(value, str) else value, ensure_ascii=False, default=str)

    return "".join(pair + "\n" for pair in pairs(tomli.loads(text)))


def _xml(text: str, keys: set[str]) -> str:
    """The content of the top element. An element that is not listed goes with all that it holds."""
    kept, inside = [], list[bool]()
    text = re.sub(r"(?s)<!--.*?-->|<\?.*?\?>|<[^<>]*/>", "", text)
    text = re.sub(r"(?s)<!\[CDATA\[(.*?)]]>", lambda data: data[1].replace("<", "&lt;"), text)
    for closing, name, content in re.findall(r"<(/?)([^\s<>]+)[^<>]*>|([^<]+)", text):
        if name and not closing:
            inside.append(name in keys)
        if len(inside) > 1 and all(inside[1:]):
            kept.append(f"<{closing}{name}>" if name else public(content.strip()))
        if closing:
            del inside[-1:]
    return "".join(kept)


def _git(text: str, keys: set[str]) -> str:
    """Git's keys are too many to list, so this drops each line and section that looks secret. Empty if none does."""
    if not any(map(is_secret_line, text.splitlines())):
        return ""
    sections = (part.splitlines() for part in re.split(r"(?m)^(?=\s*\[)", text) if part.strip())
    lines = (line for part in sections if not is_secret_line(part[0]) for line in part if not is_secret_line(line))
    return re.sub(r"(?im)^(\s*path\s*=\s*)(?=[\w.])", r"\1~/", "\n".join(lines)) + "\n"


class Tool(NamedTuple):
    copy: str  # the name of the copy
    places: tuple[str, ...]  # the first that exists counts; $NAME counts when that variable is set
    read: Callable[[str, set[str]], str]
    keys: str  # URL stands for any key whose value is one
    variables: tuple[str, ...] = ()  # those that can name the copy


TOOLS = (
    Tool("npmrc", ("$npm_config_userconfig", "$NPM_CONFIG_USERCONFIG", "$HOME/.npmrc"), _lines,
         """registry ignore-scripts save-exact save-prefix legacy-peer-deps engine-strict audit fund before cafile
         min-release-age minimum-release-age node-linker package-lock""",
         ("npm_config_userconfig", "NPM_CONFIG_USERCONFIG")),
    Tool(".yarnrc.yml", ("$HOME/.yarnrc.yml",), _yaml, "npmRegistryServer enableScripts nodeLinker npmMinimalAgeGate"),
    Tool(".bunfig.toml", ("$HOME/.bunfig.toml",), _toml, "registry url URL exact minimumReleaseAge"),
    Tool("pip.conf", ("$PIP_CONFIG_FILE", "$XDG_CONFIG_HOME/pip/pip.conf", "$HOME/.config/pip/pip.conf",
                      "$HOME/Library/Application Support/pip/pip.conf", "$HOME/.pip/pip.conf"), _lines,
         "index-url extra-index-url no-index find-links trusted-host cert only-binary require-virtualenv",
         ("PIP_CONFIG_FILE",)),
    Tool("uv/uv.toml", ("$XDG_CONFIG_HOME/uv/uv.toml", "$HOME/.config/uv/uv.toml"), _toml,
         "name url default explicit index-url extra-index-url index-strategy no-index exclude-newer native-tls"),
    Tool("go.env", ("$GOENV", "$XDG_CONFIG_HOME/go/env", "$HOME/.config/go/env",
                    "$HOME/Library/Application Support/go/env"), _lines,
         "GOPROXY GOPRIVATE GONOPROXY GONOSUMDB GOSUMDB GOPATH GOMODCACHE GOTOOLCHAIN", ("GOENV",)),
    Tool("cargo.toml", ("$CARGO_HOME/config.toml", "$HOME/.cargo/config.toml"), _toml,
         "index registry replace-with default directory local-registry git-fetch-with-cli linker rustflags jobs"),
    Tool("gitconfig", ("$GIT_CONFIG_GLOBAL", "$HOME/.gitconfig", "$HOME/.config/git/config"), _git, "", ("GIT_CONFIG_GLOBAL",)),
    Tool("gradle.properties", ("$GRADLE_USER_HOME/gradle.properties", "$HOME/.gradle/gradle.properties"), _lines,
         """org.gradle.java.home org.gradle.java.installations.paths org.gradle.parallel org.gradle.caching
         org.gradle.configuration-cache org.gradle.workers.max"""),
    Tool("maven.xml", ("$HOME/.m2/settings.xml",), _xml,
         """mirrors mirror mirrorOf blocked id url layout profiles profile activation activeByDefault activeProfiles
         activeProfile repositories repository pluginRepositories pluginRepository releases snapshots enabled
         pluginGroups pluginGroup offline"""),
)  # fmt: skip


def _original(tool: Tool, env: Mapping[str, str]) -> str | None:
    for place in tool.places:
        name, slash, rest = place[1:].partition("/")
        if name in env and os.path.isabs(path := env[name] + slash + rest) and os.access(path, os.R_OK):
            return path
    return None


def copies(env: Mapping[str, str]) -> Iterator[tuple[Tool, str, str]]:
    """Each tool that has such a file, with the file's path and the copy's text."""
    for tool in TOOLS:
        if path := _original(tool, env):
            try:
                text = tool.read((files.read(path) or b"").decode("utf-8-sig", "replace"), set(tool.keys.split()))
                if len(text) > MAX_COPY or "\0" in text:
                    raise ValueError(f"more than {MAX_COPY} characters of settings, or not text")
            except (OSError, ValueError, RecursionError, BadConfig):
                terminal.say(f"{path} is damaged or too large, so commands go without the registries that it names")
            else:
                yield from [(tool, path, text)] if text or tool.keys else ()
