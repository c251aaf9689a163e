"""The launch to measure, moved onto a throwaway config directory and a stub API, with nothing of the user's that runs."""

import json
import os
from collections.abc import Iterator

from launcher import arguments, files, plan, shapes
from launcher.arguments import Call
from launcher.claude import variables
from launcher.files import Table
from launcher.host.facts import Disk
from launcher.measurements import containment_part
from launcher.plan import Plan
from launcher.settings import MANAGED, REPOSITORY, Layer, merged, relocated
from launcher.verify import scratch
from launcher.verify.stub import DUMMY_KEY, onboarded

_KEPT_VARIABLES = ("PATH", "SHELL", "USER", "LOGNAME", "LANG", "WSL_DISTRO_NAME", variables.NO_AGENT_VIEW)
# A repository's settings are loaded only if they have nothing but these: other keys can run programs or redirect it.
_INERT_KEYS = {"$schema", "sandbox", "permissions", "hooks", "model", "attribution", "includeCoAuthoredBy"}
_LOGIN_KEYS = ("apiKeyHelper", "forceLoginMethod", "forceLoginGatewayUrl", "forceLoginOrgUUID", "policyHelper")
QUIET = {"disableAllHooks": True, "permissions": {"allow": ["Bash"]}}
FLAGS = ("--strict-mcp-config", "--permission-mode", "default")


def redirections(made: Plan) -> Iterator[str]:
    """Managed keys that would take Claude Code somewhere other than the stub, or hand it a real credential."""
    for layer in (layer for layer in made.case.host.layers if layer.scope == "managed"):
        env = layer.data.get("env")
        env = env if isinstance(env, dict) else {}
        bypass = str(env.get("NO_PROXY", env.get("no_proxy", "127.0.0.1")))
        for name, value in env.items():
            harmless_proxy = name.lower().endswith("_proxy") and "127.0.0.1" in bypass
            provider = name.startswith(variables.PROVIDER_PREFIX) and variables.is_on(value)
            if provider or (value and name in variables.ENDPOINT + variables.MODEL_KEYS and not harmless_proxy):
                yield f"{layer.file}: env.{name}"
        yield from (f"{layer.file}: {key}" for key in _LOGIN_KEYS if key in layer.data)


def loads_repository(made: Plan) -> bool:
    layers = (layer for layer in made.case.host.layers if layer.scope in REPOSITORY)
    return all(not layer.rejected and _INERT_KEYS.issuperset(layer.data) for layer in layers)


def environment(made: Plan, folder: str, port: int, trusted: list[str], settings: Table) -> dict[str, str]:
    """Lay out a home, a config directory and a temporary folder under `folder`, and point the variables at them."""
    places = {name: os.path.join(folder, name) for name in ("home", "config", "tmp")}
    for place in places.values():
        files.private_folder(place)
    files.write(f"{places['config']}/.claude.json", json.dumps(onboarded(trusted)))
    files.write(f"{places['config']}/settings.json", json.dumps(settings))
    return {
        **{name: value for name, value in made.case.host.env.items() if name in _KEPT_VARIABLES},
        "HOME": places["home"],
        variables.CONFIG_DIR: places["config"],
        **dict.fromkeys(("TMPDIR", "XDG_RUNTIME_DIR", variables.TMPDIR), places["tmp"]),
        **_stub_variables(port),
    }


def _stub_variables(port: int) -> dict[str, str]:
    return {
        "TERM": "xterm-256color",
        "ANTHROPIC_API_KEY": DUMMY_KEY,
        "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{port}",
        "NO_PROXY": "127.0.0.1",
        "DISABLE_AUTOUPDATER": "1",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }


def staged(made: Plan, folder: str, port: int, salt: str) -> tuple[Plan, Call]:
    """The same route and containment settings, in the same folder."""
    host, config = made.case.host, made.case.config

    def part(data: Table, root: str) -> Table:
        return relocated(containment_part(data), root, "~" if made.guest else host.home)

    with_repository = loads_repository(made)
    users_own = [
        layer._replace(data=part(layer.data, layer.root))
        for layer in host.layers
        if layer.scope == "user" and not layer.rejected
    ]
    layers = [
        layer for layer in host.layers if layer.scope in MANAGED[1:] or (with_repository and layer.scope in REPOSITORY)
    ]
    layers += [layer._replace(data=part(layer.data, layer.root)) for layer in host.layers if layer.scope == "flag"]
    layers += [Layer("flag", "sbx verify", QUIET), *users_own]
    args = [f"--add-dir={folder}" for folder in made.case.call.values("--add-dir")]
    trusted = [*host.project.folders, *map(os.path.realpath, made.case.call.values("--add-dir"))]
    env = environment(made, folder, port, trusted, shapes.merge(merged(users_own), {"disableAllHooks": True}))
    if made.guest:  # the engine needs the user's own variables, and only Claude Code's cross into the guest
        others = {
            name: value
            for name, value in host.env.items()
            if not name.startswith(("ANTHROPIC_", "CLAUDE_", "AWS_BEARER"))
        }
        env = {**others, **_stub_variables(port), variables.CONFIG_DIR: env[variables.CONFIG_DIR]}
    sources = made.case.call.last("--setting-sources") if with_repository else "user"
    users = arguments.call([*args, *FLAGS, *([f"--setting-sources={sources}"] if sources is not None else [])])

    root = host.project.root
    tables = (
        s._replace(table={**s.table, "settings": part(s.table.get("settings", {}), root)})
        for s in config.profile.sources
    )
    profile = config.profile._replace(route=made.interactive_route, args=(), env={}, sources=tuple(tables))
    policy = config.policy._replace(settings=part(config.policy.settings or {}, root))
    moved = host._replace(
        env=env,
        config_dir=env[variables.CONFIG_DIR],
        homes=(*host.homes, os.path.join(folder, "home")),
        layers=tuple(layers),
        temp=os.path.join(folder, "tmp"),
        session=host.session + scratch.LAUNCH,
        disk=Disk(),
        guest_salt=salt,
    )
    return plan.make(moved, config._replace(profile=profile, policy=policy), users), users
