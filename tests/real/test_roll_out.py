"""As a new user would: install, set up, open a new shell, type `claude`."""

import json

import pytest

from tests.conftest import need
from tests.harness import tools
from tests.harness.probe import CONTAINED, reached
from tests.harness.world import BIN, HOME, MANAGED, POLICY

SHELLS = {"bash": "~/.bashrc", "zsh": "~/.zshrc", "fish": "~/.config/fish/config.fish"}


@pytest.fixture(params=SHELLS)
def shell(request, real):
    need(request.param)
    real.env["SHELL"] = f"/usr/bin/{request.param}"
    return request.param


def new_shell(world, name, *flags):
    screen = world.terminal(name, *flags)
    screen.line("echo rea''dy")
    screen.wait("ready")
    return screen


def dotfiles(world):
    return {
        path: content
        for path, content in world.tree(HOME).items()
        if content is not None and not path.startswith((".cache", ".claude"))
    }


def test_typing_claude_is_contained(real, shell):
    assert real.launch("sbx", "setup").returncode == 0
    screen = new_shell(real, shell)
    screen.line("claude")
    assert reached(real, screen.at_prompt().bang) == CONTAINED


def test_setup_twice_and_undo_with_linked_dotfiles_and_an_alias(real, shell):
    real.write("~/dotfiles/rc", "alias claude='echo old'", 0o600)
    real.sh(f"mkdir -p $(dirname {SHELLS[shell]}); ln -s ~/dotfiles/rc {SHELLS[shell]}")
    before = dotfiles(real)
    assert "+# >>> sbx-claude" in real.launch("sbx", "setup", "--dry-run").stdout and dotfiles(real) == before
    assert "This overrides `alias claude" in real.launch("sbx", "setup", "--shim").stdout
    assert real.launch("sbx", "setup").stdout == "Nothing to change.\n"
    assert real.path(SHELLS[shell]).is_symlink() and real.path("~/dotfiles/rc").stat().st_mode & 0o777 == 0o600
    real.launch("sbx", "setup", "--undo")
    assert dotfiles(real) == before


def test_doctor_sees_whether_claude_reaches_the_launcher(real, shell):
    def alias():
        return next(check["status"] for check in real.json("doctor")["checks"] if check["id"] == "alias")

    seen = [alias()]
    real.launch("sbx", "setup")
    seen.append(alias())
    real.sh(f"echo \"alias claude='echo later'\" >>{SHELLS[shell]}")
    assert [*seen, alias()] == ["warn", "pass", "warn"]


@pytest.mark.parametrize("start_up", ["", "autoload -Uz compinit; compinit -u\n"], ids=["bare", "compinit"])
def test_tab(real, shell, start_up):
    real.write(SHELLS[shell], start_up if shell == "zsh" else "")
    real.launch("sbx", "setup")
    screen = new_shell(real, shell)
    real.profile("zebra-team", "")
    completions = {
        "claude --profile zeb": "zebra-team",
        "claude --profile=zeb": "claude --profile=zebra-team",
        "sbx-claude sbx use zeb": "use zebra-team",
        "claude sbx doc": "sbx doctor",
        "claude --fork-s": "--fork-session",
        "sbx-claude setup-t": "setup-token",
        "claude --add-dir READ": "README",
    }
    for typed, completed in completions.items():
        screen.send(typed + "\t")
        assert screen.wait(completed)
        screen.send("\x15")
        screen.pause(0.2)


def test_a_login_bash_and_the_shim_survive_an_update(real):
    real.path(f"{BIN}/claude").unlink()
    real.env["PATH"] = f"{HOME}/.local/bin:{real.env['PATH']}"
    real.write("/etc/profile", "")
    for version in (tools.BUILDS[0], tools.NEWEST):
        real.sh(f"mkdir -p ~/.local/bin; ln -sf {tools.claude(version)} ~/.local/bin/claude")
        real.launch("sbx", "setup", "--shim")
        plan = json.loads(real.run("bash", "-lc", "sh -c 'claude sbx explain --json'").stdout)
        assert (plan["version"], plan["argv"][0]) == (version, f"{HOME}/.local/bin/claude")


def test_for_every_user(real, shell):
    before = real.tree("/etc")
    assert real.launch("sbx", "setup", "--system").returncode == 2
    as_root = {"root": True, "env": {"HOME": "/root"}}
    assert real.launch("sbx", "setup", "--system", **as_root).returncode == 0
    assert "Verdict" in real.run(shell, "-ic", "claude sbx explain").stdout
    real.launch("sbx", "setup", "--system", "--undo", **as_root)
    assert real.tree("/etc") == before


def test_under_a_refusing_policy_no_profile_starts_uncontained(real):
    real.write(POLICY, 'on_uncontained = "refuse"')
    real.settings(managed={"sandbox": {"enabled": False}})
    real.profile("mine", 'route = "direct"\non_uncontained = "warn"')
    for row in real.json("profiles")["profiles"]:
        assert real.terminal(
            "sbx-claude",
            "--profile",
            row["name"],
            "hello",
            env={"PATH": f"{BIN}:/nowhere"} if row["name"] == "vm" else {},
        ).status() in (69, 77)
    assert real.stub.heard == []


def test_exported_settings_load_and_hold_the_agent(each_build):
    world = each_build
    world.write(MANAGED, world.launch("sbx", "export").stdout)
    status = json.loads(world.sh("claude sandbox status"))
    assert (status["enabled"], status["strictMode"], status["enabledSource"]) == (True, True, "policy")
    plain = world.terminal("claude", "--permission-mode", "default", "--allowedTools=Read,Write").at_prompt()
    assert reached(world, plain.agent) == CONTAINED
    world.write("~/.kube/config", "kube-canary")
    world.write("~/notes", "open-canary")
    profile, other = f"{HOME}/.config/sbx-claude/profiles/new.toml", f"{HOME}/other"
    world.stub.calls |= {
        "tool-1": {"name": "Read", "input": {"file_path": f"{HOME}/.kube/config"}},
        "tool-2": {"name": "Read", "input": {"file_path": f"{HOME}/notes"}},
        "tool-3": {"name": "Write", "input": {"file_path": profile, "content": ""}},
        "tool-4": {"name": "Write", "input": {"file_path": other, "content": ""}},
    }
    plain.type("tool-1 tool-2 tool-3 tool-4")
    plain.until(world.path(other).exists)
    assert "open-canary" in world.stub.heard[-1] and "kube-canary" not in "".join(world.stub.heard)
    assert not world.path(profile).exists()
    assert reached(world, world.session().bang) == CONTAINED


def test_export_carries_bedrocks_secrets_or_says_what_it_left_out(world):
    def exported(**env):
        done = world.launch("sbx", "export", "--profile", "team", env=env)
        settings = json.loads(done.stdout)
        return settings, {entry["name"] for entry in settings["sandbox"]["credentials"]["envVars"]}, done.stderr

    world.profile("team", 'env.DEPLOY_TOKEN = "canary"\nsettings.sandbox.filesystem.denyRead = ["./secrets"]')
    settings, hidden, said = exported()
    assert "canary" not in json.dumps(settings) + said and "./secrets" not in json.dumps(settings)
    assert "ANTHROPIC_API_KEY" in hidden and "AWS_SECRET_ACCESS_KEY" not in hidden
    assert all(name in said for name in ("AWS_SECRET_ACCESS_KEY", "env.DEPLOY_TOKEN", "denyRead", "[ports]"))
    _, hidden, said = exported(CLAUDE_CODE_USE_BEDROCK="1")
    assert {"AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"} <= hidden and "AWS_" not in said


SDK_PROGRAM = """
import { spawn } from "node:child_process";
import { query } from "SDK/node_modules/@anthropic-ai/claude-agent-sdk/sdk.mjs";
const [how, program, binary] = process.argv.slice(2);
const options = { pathToClaudeCodeExecutable: program, allowedTools: ["Bash"], permissionMode: "default", settings: { env: { A: "b" } } };
if (how === "wrapper") {
  options.pathToClaudeCodeExecutable = binary;
  options.spawnClaudeCodeProcess = ({ command, args, cwd, env }) => spawn(program, [command, ...args], { cwd, env });
}
for await (const message of query({ prompt: "go-on", options })) if (message.type === "result") console.log(message.result);
"""


@pytest.mark.parametrize("how", ["wrapper", "executable", "control"])
def test_the_agent_sdk(real, how):
    real.with_node()
    real.write(
        "/srv/sdk.mjs", SDK_PROGRAM.replace("SDK", str(tools.npm_package("@anthropic-ai/claude-agent-sdk", "0.3.358")))
    )
    program = {"wrapper": real.launcher + "-wrap", "executable": real.launcher, "control": f"{BIN}/claude"}[how]

    def through_the_sdk(script):
        real.stub.calls["go-on"], marked = real.script(script)
        done = real.run("node", "/srv/sdk.mjs", how, program, str(tools.claude(tools.NEWEST)))
        assert done.stdout == "stub answer\n", done.stderr
        return marked.search(real.stub.heard[-1])[1]

    assert (reached(real, through_the_sdk, theirs='[ "$A" != b ]') == CONTAINED) == (how != "control")
