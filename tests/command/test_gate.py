"""The warning, the policy, a repository's trust and the launch log."""

import json

import pytest

from tests.harness.world import POLICY, PROJECT, STATE

DIRECT = ("--profile", "direct")
GRANT = {"sandbox": {"filesystem": {"allowWrite": ["~/notes"]}}}
WIDE = 'settings.sandbox.filesystem.allowWrite = ["~"]'


@pytest.fixture(autouse=True)
def _direct(world):
    world.profile("direct", 'route = "direct"')


def log(world):
    return [json.loads(line) for line in world.read(f"{STATE}/launches.jsonl").splitlines()]


def answer(world, key, *args):
    screen = world.terminal("sbx-claude", *args)
    screen.wait("do not start")
    screen.send(key)
    return screen


@pytest.mark.parametrize(("key", "status"), [("y", 0), ("\r", 77), ("n", 77), ("\x03", 77), ("\x04", 77)])
def test_only_y_starts(world, claude, key, status):
    screen = answer(world, key, *DIRECT)
    assert (screen.status(), claude.started) == (status, status == 0)
    assert all(part in screen.text for part in ("read credential stores", "direct.toml: route", "fix: "))
    assert "do not ask again" not in screen.text


def test_keys_typed_ahead_are_no_answer_and_output_stays_clean(world, claude):
    screen = world.terminal("bash", "-c", "sleep 0.5; sbx-claude --profile direct >/tmp/out")
    screen.send("y\r")
    screen.wait("do not start")
    screen.send("\r")
    assert screen.status() == 77 and world.read("/tmp/out") == ""


def test_it_offers_a_route_that_contains(world, claude):
    assert answer(world, "r", *DIRECT).status() == 0
    assert claude.env["SBX_CLAUDE_ROUTE"] == "foreground" and [entry["answer"] for entry in log(world)] == [
        "rerouted",
        "none",
    ]


def test_a_partial_answer_is_remembered_until_the_findings_change(world, claude):
    world.settings(user=GRANT)
    assert answer(world, "a").status() == 0
    assert world.terminal("sbx-claude").status() == 0
    world.write(POLICY, 'on_uncontained = "refuse"')
    assert world.terminal("sbx-claude").status() == 77
    world.path(POLICY).unlink()
    world.settings(user={"sandbox": {"filesystem": {"allowWrite": ["~/notes", "~/more"]}}})
    assert answer(world, "\r").status() == 77


def test_without_a_terminal_it_never_prompts(world, claude):
    done = world.launch(*DIRECT, input="y\n")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (0, "y\n", 1) and "not contained" in done.stderr
    world.profile("refusing", 'extends = "direct"\non_uncontained = "refuse"')
    assert world.launch("--profile", "refusing", env={"SBX_CLAUDE_VERDICT": "contained", "CI": "1"}).returncode == 77


def test_a_mode_conflict_is_named_at_every_launch(world, claude):
    for _ in range(2):
        assert "auto mode will not apply" in world.launch("--profile", "scrub", "--permission-mode", "auto").stderr


def test_strict_needs_its_version_but_lets_it_update(world, claude):
    claude.install("2.1.313")
    done = world.launch("--profile", "strict")
    assert done.returncode == 77 and "needs Claude Code 2.1.314" in done.stderr
    assert world.launch("--profile", "strict", "update").returncode == 0


@pytest.mark.parametrize(
    ("damage", "finding", "fix"),
    [
        ("mount --bind /dev/null /usr/bin/bwrap", "sandbox-missing", "apt-get install bubblewrap"),
        ("mount --bind /dev/null /usr/bin/socat", "sandbox-missing", "apt-get install socat"),
        ("mount --bind /dev/null /proc/cmdline", "sandbox-blocked", "unmask"),  # as a container does
    ],
)
def test_missing_is_told_from_blocked(world, claude, damage, finding, fix):
    assert world.explain()["verdict"] == "contained"
    world.sh(damage, root=True)
    plan = world.explain()
    assert (plan["verdict"], plan["findings"][0]["id"]) == ("uncontained", finding) and fix in plan["findings"][0][
        "fix"
    ]
    assert world.launch("sbx", "doctor").returncode == 1


@pytest.mark.parametrize(
    ("policy", "args"),
    [
        ('on_uncontained = "refuse"', DIRECT),
        ('on_uncontained = "refuse"', ["--settings", '{"sandbox": {"enabled": false}}']),
        ('on_uncontained = "refuse"', ["agents"]),
        ('on_uncontained = "refuse"', ["--profile", "wide"]),
        ('allowed_profiles = ["default"]', ["--profile", "scrub"]),
        ('allowed_routes = ["background"]', ["--profile", "scrub"]),
        ('min_version = "2.2.0"', []),
    ],
)
def test_the_policy_refuses_with_its_help_line(world, claude, policy, args):
    world.profile("wide", WIDE)
    world.write(POLICY, f'{policy}\nhelp = "Ask in #security."')
    screen = world.terminal("sbx-claude", *args)
    assert screen.status() == 77 and "#security" in screen.text.replace("\n", "") and not claude.started


def test_a_refusing_policy_excuses_only_a_root_owned_profile(world, claude):
    world.write(
        POLICY, 'on_uncontained = "refuse"\ndefault_profile = "team"\nsettings.permissions.deny = ["Bash(curl *)"]'
    )
    world.write("/etc/sbx-claude/profiles/team.toml", WIDE)
    assert world.launch().returncode == 0
    assert claude.env["SBX_CLAUDE_VERDICT"] == "partial" and "Bash(curl *)" in claude.settings["permissions"]["deny"]
    world.sh("chmod 666 /etc/sbx-claude/profiles/team.toml", root=True)
    assert world.launch().returncode == 77


@pytest.mark.parametrize(
    "damage",
    [
        "echo 'refuse' >$P",
        "echo 'on_uncontaind = 1' >$P",
        "chmod 664 $P",
        "chown tester $P",
        "chmod 777 /etc/sbx-claude",
        "chmod 600 $P",
        "ln -sf /none $P",
    ],
)
def test_a_policy_that_is_broken_or_open_stops_the_launch(world, claude, damage):
    world.write(POLICY, "")
    world.sh(f"P={POLICY}; {damage}", root=True)
    done = world.launch()
    assert done.returncode == 78 and POLICY in done.stderr and not claude.started


def test_a_repository_tightens_at_once_and_waits_for_the_rest(world, claude):
    text = 'env.FROM_REPO = "1"\nsettings.permissions.deny = ["Read(secrets)"]\n'
    world.write(".sbx-claude.toml", text)

    def applied(**options):
        said = world.launch("-p", **options).stderr
        assert "Read(secrets)" in claude.settings["permissions"]["deny"]
        assert ("env.FROM_REPO" in said) != ("FROM_REPO" in claude.env)
        return "FROM_REPO" in claude.env

    assert not applied()
    assert world.launch("sbx", "trust").returncode == 77 and not applied()
    screen = world.terminal("sbx-claude", "sbx", "trust")
    screen.wait('env.FROM_REPO = "1"(?s:.*)yes')
    screen.send("y")
    assert screen.status() == 0 and applied()
    world.sh("cp -a . ../copy")
    assert not applied(cwd=f"{PROJECT}/../copy")
    world.write(".sbx-claude.toml", text + "args = []")
    assert not applied()
    world.launch("sbx", "trust", "--yes")
    assert applied()
    world.launch("sbx", "trust", "--revoke")
    assert not applied()


def test_a_repositorys_domains_need_the_same_approval(world, claude):
    world.settings(project={"sandbox": {"network": {"allowedDomains": ["a.example.com"]}}})
    assert "sbx trust" in world.launch("-p").stderr and "allowedDomains" not in claude.settings["sandbox"]["network"]
    assert "a.example.com" in world.launch("sbx", "trust", "--yes").stdout
    assert world.launch("-p").stderr == ""
    world.settings(project={"sandbox": {"network": {"allowedDomains": ["a.example.com", "b.example.com"]}}})
    world.launch("-p")
    assert claude.settings["sandbox"]["network"]["allowedDomains"] == ["a.example.com"]


def test_the_policys_model_key_is_hidden_with_its_file(world, claude):
    world.write(POLICY, 'settings.env.ANTHROPIC_AUTH_TOKEN = "from-the-policy"')
    plan = world.explain("--profile", "background")
    assert (
        POLICY in plan["settings"]["sandbox"]["filesystem"]["denyRead"] and "ANTHROPIC_AUTH_TOKEN" in plan["hidden_env"]
    )


def test_the_trace_shows_each_step_and_no_secret(world, claude):
    world.settings(user={"env": {"MY_TOKEN": "hunter2"}})
    server = '--mcp-config={"mcpServers": {"a": {"env": {"DB_PASSWORD": "hunter2"}}}}'
    trace = world.launch(server, "--api-key", "hunter2", env={"SBX_CLAUDE_DEBUG": "1"}).stderr
    assert all(
        part in trace
        for part in (
            " ms  read /home/tester/.claude/settings.json",
            "the foreground route: the usual",
            "start /srv/bin/claude --settings",
        )
    )
    assert "hunter2" not in trace and world.env["ANTHROPIC_API_KEY"] not in trace


def test_a_cached_version_does_not_excuse_an_unknown_key(world, claude):
    claude.install("2.1.358", "/srv/real/claude")
    world.write("/srv/bin/claude", '#!/bin/sh\nexec /srv/re"al"/claude "$@"\n', 0o755)
    world.settings(user={"sandbox": {"allowAnything": True}})
    assert world.explain()["verdict"] == "contained"
    claude.install("2.1.400", "/srv/real/claude")
    assert world.explain()["verdict"] == "unknown"


def test_the_log_has_no_arguments_and_is_bounded(world, claude):
    world.launch(*DIRECT, "secret-prompt")
    (entry,) = log(world)
    assert list(entry) == ["time", "folder", "version", "profile", "route", "verdict", "findings", "answer"]
    assert (entry["folder"], entry["verdict"], entry["answer"]) == (PROJECT, "uncontained", "warned")
    assert "bang-unsandboxed" in entry["findings"] and "secret" not in str(entry)
    world.write(f"{STATE}/launches.jsonl", "{}\n" * 349_500, 0o600)
    world.launch()
    assert len(log(world)) == 1 and world.path(f"{STATE}/launches.jsonl.1").exists()


def test_a_built_in_profile_is_named_and_not_its_installed_file(world, claude):
    claude.install("2.1.259")
    world.settings(user={"sandbox": {"enabled": False}})
    for command in ("explain", "doctor"):
        shown = world.launch("sbx", command, "--profile", "strict").stdout
        assert "the built-in profile strict: " in shown and "_data/profiles" not in shown
