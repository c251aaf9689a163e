"""Read everything that a plan needs."""

import os
import pwd
from functools import partial

from launcher import files, paths
from launcher.arguments import Call, call
from launcher.claude import locations, variables
from launcher.config import selection
from launcher.config.selection import Config
from launcher.errors import BadConfig
from launcher.host import binary, process, project, sandbox, scopes
from launcher.host.facts import Binary, Disk, Host, Project, Sandbox
from launcher.lean_typing import NamedTuple
from launcher.settings import REPOSITORY, Layer, Settings

ENGINE_PROGRAMS = {"podman": "podman", "docker": "docker", "apple": "container", "lima": "limactl"}


class Here(NamedTuple):
    """What is known before a profile is chosen."""

    env: dict[str, str]
    folders: paths.Folders
    project: Project
    disk: Disk
    platform: str = process.PLATFORM

    def config(self, profile: str | None) -> Config:
        return selection.load(profile, self.env, self.folders, self.project.root, self.platform)

    def which(self, name: str) -> str | None:
        return process.which(name, self.env, self.project.root, self.folders.home)


def _account() -> pwd.struct_passwd | None:
    try:
        return pwd.getpwuid(os.getuid())
    except KeyError:
        return None


def here(cwd: str | None = None) -> Here:
    env = process.own_environment()
    account = None if env.get("HOME") else _account()
    home = account.pw_dir if account else env.get("HOME", "")
    if not os.path.isabs(home):
        raise BadConfig("HOME", "must be set to an absolute path")
    home = os.path.realpath(home)
    return Here(env, paths.folders(env, home), project.around(cwd or project.working_directory(), home), Disk())


def find_claude(at: Here, config: Config, named: str | None = None) -> Binary:
    # A measurement belongs to one binary, so where there are any, a shim is not taken on trust.
    wary = config.profile.require_verified or os.path.isdir(at.folders.measured)
    named = named or config.profile.claude

    def find(wary: bool) -> Binary:
        search = partial(binary.find, named, at.env, at.folders, at.project.root, wary)
        return at.disk.once(("claude", named, wary), search)

    # Nor is a launch refused for a version that may have been updated behind a shim.
    found = find(wary)
    return find(True) if found.version and found.version < config.profile.min_version else found


def config_dir(env: dict[str, str], at: Here) -> str:
    return paths.absolute(env.get(variables.CONFIG_DIR) or "~/.claude", at.folders.home, at.project.cwd)


def _key_files(env: dict[str, str], layers: list[Layer], home: str) -> tuple[str, ...]:
    holders = [
        layer.file
        for layer in layers
        if os.path.isabs(layer.file)
        and isinstance(layer.data.get("env"), dict)
        and any(layer.data["env"].get(name) for name in variables.MODEL_KEYS)
    ]
    secrets = [os.fsencode(env[name]) for name in variables.MODEL_KEYS if len(env.get(name, "")) >= 16]
    for file in (os.path.join(home, name) for name in locations.START_UP_FILES if secrets):
        content = files.peek(file)
        if any(secret in content for secret in secrets):
            holders.append(file)
    return tuple(holders)


def _sandbox(at: Here, env: dict[str, str], settings: Settings) -> Sandbox:
    if at.platform != process.PLATFORM:
        return Sandbox()  # a what-if, which no launch accepts
    if at.platform == "macos":
        return at.disk.once("sandbox", sandbox.check_macos)
    # We run what we find, so a PATH that a repository sets is only looked at.
    given = list(settings.everywhere("env.PATH"))
    own = next((str(path) for path, layer in given if layer.scope not in REPOSITORY), env.get("PATH", os.defpath))
    for path in dict.fromkeys([own, *(str(path) for path, _ in given)]):
        if shadow := sandbox.shadowed({"PATH": path}, at.project.root, at.folders.home):
            return shadow
    pinned = {name: settings.value(f"sandbox.{name}Path") for name in sandbox.PACKAGES}
    proc = settings.value("sandbox.enableWeakerNestedSandbox") is not True
    return at.disk.once(
        ("sandbox", own, proc, *pinned.values()), lambda: sandbox.check_linux({"PATH": own}, pinned, proc)
    )


def host(at: Here, config: Config, users: Call, claude: Binary) -> Host:
    env, home, account = {**at.env, **config.profile.env}, at.folders.home, _account()
    folder = config_dir(env, at)
    whole = call([*config.profile.args, *users.args])
    user, sources = account.pw_name if account else "", whole.last("--setting-sources")
    layers = [
        *at.disk.once(("managed", folder), lambda: scopes.managed(at.platform, folder, user)),
        *scopes.from_flags(whole, at.project.cwd, home),
        *at.disk.once(("personal", folder, sources), lambda: scopes.personal(at.project, folder, whole)),
    ]
    mine = [Layer("profile", source.file, source.table) for source in config.profile.sources]
    mine += config.profile.layers(at.project.root)
    settings = Settings(layers + mine, claude.version)
    temp = settings.variable(variables.TMPDIR, env)[0] or env.get("TMPDIR") or "/tmp"
    needs_engine = config.profile.route == "vm" or config.profile.vm or "scrub" not in config.policy.allowed_routes
    backends = [name for name in ENGINE_PROGRAMS if needs_engine and (name != "apple" or at.platform == "macos")]
    found = Host(
        platform=at.platform,
        env=env,
        folders=at.folders,
        project=at.project,
        claude=claude,
        sandbox=_sandbox(at, env, settings),
        config_dir=folder,
        session=os.path.join(at.folders.state, "sessions", os.urandom(6).hex()),
        disk=at.disk,
        layers=tuple(layers),
        homes=(os.path.realpath(account.pw_dir),) if account and account.pw_dir not in (home, "/", "") else (),
        key_files=_key_files(env, layers + mine, home),
        temp=os.path.join(paths.absolute(temp, home, at.project.cwd), f"claude-{os.getuid()}"),
        windows_policy=files.peek_json(locations.WINDOWS_POLICY).get("wslInheritsWindowsSettings") is True,
        engines=tuple(name for name in backends if at.which(ENGINE_PROGRAMS[name])),
    )
    if found.engines:
        from launcher.vm import lifecycle

        return found._replace(guest=lifecycle.last_facts(found, config.profile.vm))
    return found
