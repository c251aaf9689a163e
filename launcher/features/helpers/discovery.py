"""Find the programs that Claude Code starts by itself: in settings, MCP configuration, plugins, skills and agents."""

import os
import shlex
from collections.abc import Iterator
from functools import partial
from typing import Any

from launcher.base import files, paths, shapes
from launcher.base.files import Table
from launcher.claude import keys, locations, variables
from launcher.features.helpers.enclosure import ties
from launcher.model import grants
from launcher.model.helper import Helper
from launcher.model.launch import Launch

# The keys whose `command` goes through the shell prefix. No other key's program does.
WRAPPED = {"statusLine": "status-line", "fileSuggestion": "file-suggestion"}
NOT_PROGRAMS = ("hooks", "enabledPlugins", "extraKnownMarketplaces", "additionalMarketplaces")
PLUGIN_FILES = {
    "hooks": "hooks/hooks.json",
    "mcpServers": ".mcp.json",
    "lspServers": ".lsp.json",
    "monitors": "monitors/monitors.json",
}


def _items(table: object) -> list[tuple[str, Any]]:
    return list(table.items()) if isinstance(table, dict) else []


def _tables(value: object) -> list[Table]:
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, dict)]


def _argv(entry: Table) -> tuple[str, ...]:
    args = entry.get("args")
    return tuple(map(str, (entry["command"], *(args if isinstance(args, list) else ()))))


def _hooks(table: object, file: str) -> Iterator[Helper]:
    for event, groups in _items(table):
        for hook in (hook for group in _tables(groups) for hook in _tables(group.get("hooks")) if hook.get("command")):
            command = shlex.join(_argv(hook)) if "args" in hook else str(hook["command"])
            yield Helper(
                "hook", command, file, f"hooks.{event}", "args" not in hook and hook.get("shell") != "powershell"
            )


def _servers(table: object, file: str, key: str = "mcpServers") -> Iterator[Helper]:
    for name, server in ((name, server) for name, server in _items(table) if isinstance(server, dict)):
        if server.get("command"):
            kind, argv = "mcp-server" if key == "mcpServers" else "language-server", _argv(server)
            yield Helper(kind, shlex.join(argv), file, f"{key}.{name}", key == "mcpServers", name, argv)
        if server.get("headersHelper"):
            yield Helper(
                "headersHelper", str(server["headersHelper"]), file, f"{key}.{name}.headersHelper", False, name
            )


def _json(file: str, *marks: bytes) -> Table:
    content = files.peek(file, 64 * files.MAX_BYTES)
    return files.as_table(content) if any(mark in content for mark in marks or [b"{"]) else {}


def _in_settings(launch: Launch) -> Iterator[Helper]:
    for layer in launch.settings.layers:
        yield from _hooks(layer.data.get("hooks"), layer.file)
    for key in (key for key, row in keys.KEYS.items() if row.program and key not in NOT_PROGRAMS):
        value, top = launch.settings.winner(key)
        command = value.get("command") or value.get("path") if isinstance(value, dict) else value
        if top and command:
            yield Helper(WRAPPED.get(key, key), str(command), top.file, key, key in WRAPPED)
    if wrapper := launch.written(variables.WRAPPER):
        yield Helper("processWrapper", wrapper.strip("[]").replace('",', '" '), "", f"env.{variables.WRAPPER}", False)


def _in_mcp_files(launch: Launch) -> Iterator[Helper]:
    host, marks = launch.host, (b'"command"', b"headersHelper")
    named = launch.args.values("--mcp-config")
    found = [f"{locations.MANAGED_FOLDER[host.platform]}/managed-mcp.json"]
    found += [
        paths.absolute(value, host.home, host.project.cwd) for value in named if not value.lstrip().startswith("{")
    ]
    for value in named:
        yield from _servers(files.as_table(os.fsencode(value)).get("mcpServers"), "--mcp-config")
    if not launch.args.has("--strict-mcp-config"):
        found += [os.path.join(folder, ".mcp.json") for folder in paths.lineage(host.project.cwd)]
        found += [f"{folder}/.mcp.json" for folder in launch.args.values("--project-config-root")]
        file = f"{host.config_dir if host.env.get(variables.CONFIG_DIR) else host.home}/.claude.json"
        state = _json(file, *marks)
        for table in (
            state,
            *(table for folder, table in _items(state.get("projects")) if folder in host.project.folders),
        ):
            yield from _servers(shapes.lookup(table, "mcpServers"), file)
    for file in dict.fromkeys(found):
        yield from _servers(_json(file, *marks).get("mcpServers"), file)


def _in_markdown(folder: str) -> Iterator[Helper]:
    """Skills, agents and commands declare hooks in YAML. That is only searched, so one `args` counts for the file."""
    found = [f"{folder}/skills/{name}/SKILL.md" for name in files.names(f"{folder}/skills")]
    found += [f"{folder}/{kind}/{name}" for kind in ("agents", "commands") for name in files.names(f"{folder}/{kind}")]
    for file in found:
        head = files.peek(file).partition(b"\n---")[0]
        if head.lstrip(b"\xef\xbb\xbf").startswith(b"---") and b"hooks:" in head:
            for text in os.fsdecode(head.partition(b"hooks:")[2]).split("command:")[1:]:
                line, args = text.partition("\n")[0].strip(), text.partition("args:")[2]
                words = args.translate(dict.fromkeys(map(ord, "[],\n"), " "))
                line = line[1:-1] if line[:1] in "'\"" and line.endswith(line[:1]) else line
                yield Helper("hook", f"{line} {words}".strip(), file, "hooks", b"args:" not in head)


def _plugins(launch: Launch) -> Iterator[tuple[str, Table]]:
    """Each plugin's folder, with its entry in its marketplace."""
    host, folder = launch.host, f"{launch.host.config_dir}/plugins"
    for path in launch.args.values("--plugin-dir") + launch.args.values("--plugin-dir-no-mcp"):
        yield paths.absolute(path, host.home, host.project.cwd), {}
    enabled = dict(
        pair for table, _ in reversed([*launch.settings.everywhere("enabledPlugins")]) for pair in _items(table)
    )
    installed = dict(_items(_json(f"{folder}/installed_plugins.json").get("plugins"))) if enabled else {}
    markets = _json(f"{folder}/known_marketplaces.json") if enabled else {}
    for name, _, market in (key.partition("@") for key, on in enabled.items() if on):
        known = shapes.lookup(markets.get(market), "installLocation")
        place = str(known or f"{folder}/marketplaces/{market}")
        listing = host.disk.once(("market", place), partial(_json, f"{place}/.claude-plugin/marketplace.json"))
        entry = next((each for each in _tables(listing.get("plugins")) if each.get("name") == name), {})
        roots = [each.get("installPath") for each in _tables(installed.get(f"{name}@{market}"))]
        roots += [os.path.join(place, entry["source"])] if isinstance(entry.get("source"), str) and not roots else []
        yield from ((os.path.normpath(root), entry) for root in roots if isinstance(root, str))


def _in_plugin(root: str, entry: Table) -> Iterator[Helper]:
    manifest = f"{root}/.claude-plugin/plugin.json"
    declared = (entry, _json(manifest))
    for key, usual in PLUGIN_FILES.items():
        given = [usual, *(table[key] for table in declared if key in table)]
        for part in (part for value in given for part in (value if isinstance(value, list) else [value])):
            file = os.path.normpath(os.path.join(root, part)) if isinstance(part, str) else manifest
            table = files.as_table(b'{"all": %s}' % files.peek(file)).get("all") if isinstance(part, str) else part
            table = table.get(key, table) if isinstance(table, dict) else table
            if key == "monitors":
                yield from (Helper("monitor", str(each.get("command")), file, key, False) for each in _tables(table))
            else:
                yield from _hooks(table, file) if key == "hooks" else _servers(table, file, key)
    yield from _in_markdown(root)


def find(launch: Launch) -> tuple[Helper, ...]:
    """Each with its name, and what ties it to the project."""
    host = launch.host
    everywhere = [*_in_settings(launch), *_in_mcp_files(launch)]
    for folder in (host.config_dir, *(f"{folder}/.claude" for folder in host.project.folders)):
        everywhere += _in_markdown(folder)
    found = dict.fromkeys(everywhere, "")
    found |= {helper: root for root, entry in _plugins(launch) for helper in _in_plugin(root, entry)}
    if not found:
        return ()

    def judged(helper: Helper, root: str) -> Helper:
        env = {
            **host.env,
            **{name: launch.written(name) for name in ("PATH", *ties.LOADERS)},
            "CLAUDE_PLUGIN_ROOT": root,
        }
        search = ties.Search(env, host.project.cwd, grants.editable(launch))
        tie = "the project's code" if helper.kind == "language-server" else search.tie(helper.command.replace("\0", ""))
        return helper._replace(name=helper.server or ties.name_of(helper.command), tie=tie)

    return tuple(judged(*pair) for pair in found.items())
