"""Files as format 1 stored them open whole. Never edit `format-1/`: migrate, and add a folder for the new format."""

import shutil
from pathlib import Path

import pytest

from launcher import arguments, files, gate, measurements
from launcher.config import keys, policy, profiles, repository, selection
from launcher.host.facts import Sandbox
from launcher.session import ledger
from launcher.settings import Layer, Settings
from launcher.vm import lifecycle
from tests.harness.facts import FOLDERS, HOME, PROJECT, exit_ids, planned

STORED = Path(__file__).parent / "format-1"


@pytest.fixture
def folders(tmp_path):
    shutil.copytree(STORED, tmp_path / "stored")
    return FOLDERS._replace(state=str(tmp_path / "stored/state"), system=str(tmp_path / "stored"))


def test_a_profile():
    table = keys.parse((STORED / "profile.toml").read_bytes(), "profile.toml", keys.PROFILE, "macos")
    found = profiles.fold("mine", [profiles.Source("profile.toml", table)], HOME)
    assert (found.route, found.claude, found.min_version) == ("background", f"{HOME}/bin/claude", (2, 1, 309))
    assert (len(table), len(found.vm)) == (12, 8)


def test_a_policy(folders, monkeypatch):
    monkeypatch.setattr(keys, "only_root_can_change", lambda _: True)
    found = policy.load(folders, "macos")
    assert all(found) and found.allowed_routes == ("scrub", "background", "vm")


def test_choices_and_trust(folders):
    assert selection.load_choices(folders) == {"*": "scrub", PROJECT: "strict"}
    assert repository.load_trust(folders, PROJECT) == (files.digest(b'route = "vm"\n'), ("git.example.com",))


def measured(folders):
    """With settings of its own, since a measurement rightly lapses when the built-in profile changes."""
    made, layer = planned(folders=folders), Layer("user", "settings.json", {"sandbox": {"enabled": True}})
    return made._replace(case=made.case._replace(settings=Settings([layer], None)))


def test_a_failed_measurement_and_a_remembered_answer(folders):
    assert exit_ids(measurements.applied(measured(folders))) == ["measured-leak"]
    made = planned(folders=folders, scopes={"user": {"sandbox": {"filesystem": {"allowWrite": ["~/notes"]}}}})
    assert gate.decide(made, arguments.call([]))[0] == "remembered"


def test_a_session_and_a_guest(folders):
    (record,) = ledger.records(folders.state)
    assert (record.job, record.keep, record.claims) == ("1234abcd", True, [f"{PROJECT}/.mcp.json"])
    facts = lifecycle.last_facts(planned(folders=folders).case.host, {"image": "localhost/guest"})
    assert facts == ((2, 1, 314), Sandbox("blocked", "no /proc", ""))
