"""Which route a launch takes, on Linux and on macOS."""

import pytest

from launcher.base import shapes
from launcher.config.policy import Policy
from launcher.model.facts import Project, Sandbox
from launcher.model.findings import ALWAYS
from tests.harness.facts import HOME, PROJECT, USUAL, PaperDisk, gap_ids, note, planned

SCRUB = "CLAUDE_CODE_SUBPROCESS_ENV_SCRUB"
NO_BACKGROUND = {"managed": {"disableAgentView": True}}
NPM = Project(PROJECT, PROJECT, f"{PROJECT}/.git", f"{PROJECT}/.git", uses_npm=True)
CROWDED = PaperDisk([*USUAL, *(f"{HOME}/{n}" for n in range(1000))])
MISSING = Sandbox("missing", "socat is not installed", "Install it.")


@pytest.mark.parametrize(
    ("args", "facts", "route", "verdict"),
    [
        ([], {}, "scrub", "contained"),
        ([], {"env": {"WSL_DISTRO_NAME": "Ubuntu"}}, "scrub", "contained"),
        (["--permission-mode", "manual"], {}, "scrub", "contained"),
        (["--permission-mode", "auto"], {}, "background", "contained"),
        (["--dangerously-skip-permissions"], {}, "background", "contained"),
        (["--worktree"], {}, "background", "contained"),
        ([], {"base": "auto-mode"}, "background", "contained"),
        ([], {"scopes": {"user": {"permissions": {"defaultMode": "plan"}}}}, "background", "contained"),
        ([], {"scopes": {"project": {"permissions": {"defaultMode": "auto"}}}}, "scrub", "contained"),
        ([], {"project": NPM}, "background", "contained"),
        ([], {"disk": CROWDED}, "background", "contained"),
        ([], {"project": NPM, "scopes": NO_BACKGROUND}, "scrub", "contained"),
        ([], {"scopes": {"managed": {"env": {SCRUB: "0"}}}}, "background", "contained"),
        ([], {"project": NPM, "scopes": {"managed": {"env": {SCRUB: "true"}}}}, "scrub", "contained"),
        ([], {"sandbox": MISSING}, "direct", "uncontained"),
        ([], {"version": ""}, "scrub", "unknown"),
        ([], {"platform": "macos"}, "background", "contained"),
        ([], {"platform": "macos", "scopes": NO_BACKGROUND}, "direct", "uncontained"),
        ([], {"platform": "macos", "env": {"CLAUDE_CODE_DISABLE_AGENT_VIEW": "1"}}, "direct", "uncontained"),
        ([], {"platform": "macos", "scopes": NO_BACKGROUND, "version": "2.1.259"}, "direct", "partial"),
        ([], {"platform": "macos", "scopes": NO_BACKGROUND, "profile": 'vm.backend = "lima"'}, "vm", "contained"),
        ([], {"platform": "macos", "base": "scrub"}, "scrub", "uncontained"),
        ([], {"base": "background", "scopes": NO_BACKGROUND}, "background", "uncontained"),
        ([], {"profile": 'route = "direct"'}, "direct", "uncontained"),
        ([], {"profile": 'macos.route = "direct"'}, "scrub", "contained"),
        (["--bg"], {}, "background", "contained"),
        (["-p", "hi"], {}, "direct", "contained"),
        (["-p", "hi"], {"scopes": {"managed": {"env": {SCRUB: "1"}}}}, "scrub", "contained"),
        (["-p", "hi"], {"base": "vm", "engines": ("podman",)}, "vm", "contained"),
        (["--desktop"], {}, "direct", "unknown"),
        ([], {"policy": Policy("policy", allowed_routes=("background",))}, "background", "contained"),
        ([], {"policy": Policy("policy", allowed_routes=("vm",)), "engines": ("docker",)}, "vm", "contained"),
    ],
)
def test_route(args, facts, route, verdict):
    plan = planned(*args, **facts)
    assert (plan.route, plan.verdict) == (route, verdict)


def test_scrub_sets_the_variable_in_both_places_and_print_in_neither():
    plan = planned()
    assert plan.env[SCRUB] == plan.settings["env"][SCRUB] == "1" and plan.settings["disableAgentView"] is True
    plan = planned("-p", "hi", env={SCRUB: "1"})
    assert plan.env[SCRUB] == plan.settings["env"][SCRUB] == "0"


def test_falling_to_direct_names_what_is_in_the_way():
    assert gap_ids(planned(platform="macos", scopes=NO_BACKGROUND)) == ["background-disabled", "bang-unsandboxed"]


def test_a_forced_scrub_names_the_conflict():
    assert note(planned("--permission-mode", "auto", base="scrub"), "mode-conflict").key == "--permission-mode"


@pytest.mark.parametrize(
    "path",
    [".github/workflows/ci.yml", "scripts/build", ".gitmodules", ".env.local", "yarn.lock", "node_modules/.bin/x"],
)
@pytest.mark.parametrize("start", [PROJECT, f"{PROJECT}/sub"])
def test_auto_avoids_scrub_where_it_would_make_something_read_only(path, start):
    project = Project(start, PROJECT, f"{PROJECT}/.git", f"{PROJECT}/.git")
    facts = {"disk": PaperDisk([*USUAL, f"{PROJECT}/{path}"]), "project": project}
    assert planned(**facts).route == "background"
    warning = note(planned(base="scrub", **facts), "scrub-read-only")
    assert path.partition("/")[0] in warning.message and warning.say == ALWAYS


def test_auto_takes_scrub_only_in_a_repository():
    outside = Project(PROJECT, PROJECT)
    assert planned(project=outside).route == "background"
    assert "git init" in note(planned(base="scrub", project=outside), "scrub-read-only").message
    assert "scrub-read-only" not in [finding.id for finding in planned().findings]


def test_a_worktree_on_scrub_is_refused_with_the_route_that_can():
    assert "--profile background" in planned("--worktree", base="scrub").refusal
    assert not planned("--worktree").refusal


def test_background_names_its_extra_model_request():
    assert "one more model request" in note(planned(base="background"), "route-cost").message


def test_a_supervisor_never_inherits_our_verdict():
    plan = planned(base="background")
    assert "SBX_CLAUDE_VERDICT" not in plan.env and plan.settings["env"]["SBX_CLAUDE_VERDICT"] == "contained"


def test_subcommands_get_only_the_profiles_variables():
    plan = planned("mcp", "list", profile='args = ["--model", "opus"]\nenv.A = "b"')
    assert (list(plan.argv[1:]), plan.env, plan.settings) == (["mcp", "list"], {"A": "b"}, {})


def fence(**facts):
    return shapes.lookup(planned(base="scrub", **facts).settings, "sandbox.filesystem")


def test_the_fence():
    found = fence()
    assert found["allowRead"][:-1] == [f"{HOME}/.cargo/bin", f"{HOME}/.claude/shell-snapshots", PROJECT, f"{HOME}/work"]
    assert {"/opt", "/var", "/home/colleague"} <= set(found["denyWrite"]) and HOME in found["denyRead"]


def test_the_fence_where_home_is_a_link():
    disk = PaperDisk(["/var/home/dev/app/x", "/var/home/dev/notes", "/var/lib/x"], {"/home": "/var/home"})
    found = fence(disk=disk, project=Project("/var/home/dev/app", "/var/home/dev/app"))
    assert (
        "/var/lib" in found["denyWrite"]
        and "/var/home" in found["denyRead"]
        and "/var/home/dev/notes" in found["allowRead"]
    )


def test_a_fence_that_would_not_fit_hides_the_rest_and_keeps_the_tools():
    disk = PaperDisk([*USUAL, f"{HOME}/zz-tools/bin/x", *(f"{HOME}/folder-{n}" for n in range(5000))])
    found = fence(disk=disk, env={"PATH": f"{HOME}/zz-tools/bin"})["allowRead"]
    assert {PROJECT, f"{HOME}/.cargo/bin", f"{HOME}/zz-tools"} <= set(found) and len(found) < 2000


def test_a_name_that_is_a_pattern_cannot_be_fenced():
    assert gap_ids(planned(base="scrub", disk=PaperDisk([*USUAL, "/home/a[1]/x"]))) == ["fence-gap"]
