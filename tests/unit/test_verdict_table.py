"""The table of `verdicts.py`, and that nothing but a route's own proof leads to `contained`."""

import pytest

from launcher import routes, rules
from launcher.base import shapes
from launcher.claude import arguments
from launcher.host import jobs, running
from launcher.model import findings
from launcher.model.launch import requested
from launcher.model.plan import Plan
from launcher.state import ledger, measurements
from launcher.verify import run
from tests.harness.docs import first_column
from tests.harness.facts import FOLDERS, planned
from tests.unit import verdicts
from tests.unit.verdicts import ROWS


@pytest.mark.parametrize("row", ROWS, ids=[row.id for row in ROWS])
def test_row(row):
    verdicts.check(row)


def measured(folder, leaks):
    plan = planned(folders=FOLDERS._replace(state=str(folder)))
    measurements.save(plan, {"bang": leaks, "agent": []})
    return measurements.applied(plan).findings


def attaching(wanted):
    job = jobs.parse("1234abcd", b'{"respawnFlags": []}')
    return running.judge_meant(arguments.parse(["attach", wanted]), [job], lambda _: ())


def started(gaps):
    fields = dict.fromkeys(ledger.Record.__annotations__, "")
    return running.as_launched(ledger.Record(**fields | {"verdict": "partial", "exits": gaps}))


def spoiled(change, **set_up):
    """A plan that is changed after its route has set it up."""
    plan = planned(**set_up)
    made = routes.get(plan.route).set_up(requested(plan.launch.host, plan.launch.config, plan.launch.user_args))
    return routes.judged(change(made))


def verified(monkeypatch, problem):
    nothing = dict.fromkeys(run.CHECKS, False) | {"project": True}
    everything = dict.fromkeys(run.CHECKS, True)
    seen = (run.Observed(nothing, nothing, False, problem=problem), run.Observed(everything, everything), everything)
    monkeypatch.setattr(run, "_observe", lambda *_: seen)
    monkeypatch.setattr(measurements, "save", lambda *_: None)
    return run.measure(planned(), print).plan.findings


# These need stored files or a running session. Each gives the findings with its cause, and without.
STORED = {
    "measured-leak": ("uncontained", lambda cause, folder, _: measured(folder, ["files"] * cause)),
    "measurement-damaged": ("unknown", lambda cause, folder, _: measured(folder, ["nonsense"] * cause)),
    "not-measured": ("unknown", lambda cause, _, patch: verified(patch, "no prompt" * cause)),
    "session-unreadable": ("unknown", lambda cause, *_: attaching("ffff" if cause else "1234")),
    "started-open": ("partial", lambda cause, *_: started(["Commands can write ~"] * cause)),
    "not-shown": (
        "unknown",
        lambda cause, *_: spoiled(lambda plan: plan._replace(argv=plan.argv[: 1 if cause else None])).findings,
    ),
}


@pytest.mark.parametrize("name", STORED)
def test_stored_row(name, tmp_path, monkeypatch):
    verdict, make = STORED[name]
    found = make(True, tmp_path, monkeypatch)
    assert (findings.lowered("contained", found), [gap.id for gap in findings.gaps(found)]) == (verdict, [name])
    assert findings.gaps(make(False, tmp_path, monkeypatch)) == []


def test_every_finding_has_a_row():
    assert {row.id for row in ROWS} | set(STORED) == set(first_column("findings", "Findings"))


@pytest.mark.parametrize("name", ["scrub", "background", "direct", "vm"])
def test_a_route_that_does_nothing_is_not_contained(name):
    launch = planned().launch.unrouted()
    plan = Plan(launch, name, ("claude", *launch.args.words))
    assert plan.verdict == "unknown" and routes.judged(plan).verdict in ("unknown", "uncontained")


def without(key, *entries):
    """Takes a key, or entries of its list, out of what the route has set."""

    def change(plan):
        def less(data):
            value = shapes.lookup(data, key)
            return shapes.replaced(
                data, key, [x for x in value or () if not any(e in str(x) for e in entries)] if entries else None
            )

        layers = [
            layer._replace(data=less(layer.data)) if layer.scope == "route" else layer
            for layer in plan.launch.settings.layers
        ]
        return plan._replace(
            launch=plan.launch._replace(settings=type(plan.launch.settings)(layers, plan.launch.settings.version))
        )

    return change


CROWDED = {"disk": verdicts.PaperDisk([*verdicts.USUAL, "/home/dev/.unlisted", *(f"/home/dev/{n}" for n in range(99))])}
SPOILED = [
    (lambda plan: plan._replace(argv=tuple(word for word in plan.argv if word != "--bg")), {"base": "background"}),
    (lambda plan: plan._replace(argv=(*plan.argv, "--settings", "other.json")), {}),
    (without("env.CLAUDE_CODE_SUBPROCESS_ENV_SCRUB"), {}),
    (lambda plan: without("env.CLAUDE_CODE_DISABLE_AGENT_VIEW")(without("disableAgentView")(plan)), {}),
    (
        lambda plan: without("env.CLAUDE_CODE_DISABLE_AGENT_VIEW")(without("disableAgentView")(plan)),
        {"profile": 'route = "direct"', "version": "2.1.259"},
    ),
    (lambda plan: plan.with_setting("env.CLAUDE_CODE_SUBPROCESS_ENV_SCRUB", "1"), {"base": "background"}),
    (without("sandbox.filesystem.denyWrite", "/opt"), {}),
    (without("sandbox.filesystem.denyWrite", "/home/colleague"), {}),
    (without("sandbox.filesystem.denyRead"), {"base": "background"}),
    (without("sandbox.filesystem.denyRead", ".unlisted"), {"base": "background", **CROWDED}),
    (lambda plan: plan.with_setting("sandbox.filesystem.allowRead", ["/home/dev/.ssh"]), {"base": "background"}),
    (without("sandbox.credentials.envVars", "GH_TOKEN"), {"base": "background", "env": verdicts.TOKEN}),
    (without("sandbox.credentials.envVars", "ANTHROPIC"), {"base": "background"}),
    (without("env.CLAUDE_CODE_SHELL_PREFIX"), {"helpers": verdicts.hook()}),
    (lambda plan: plan.with_setting("sandbox.enabled", False), {}),
    (lambda plan: plan.with_setting("sandbox.allowUnsandboxedCommands", True), {}),
    (lambda plan: plan.with_setting("sandbox.network.allowAllUnixSockets", True), {}),
]


@pytest.mark.parametrize(("change", "set_up"), SPOILED)
def test_the_proof_alone_notices_a_spoiled_plan(change, set_up, monkeypatch):
    monkeypatch.setattr(rules, "apply", lambda *_: ())
    assert (spoiled(lambda plan: plan, **set_up).verdict, spoiled(change, **set_up).verdict) == ("contained", "unknown")
