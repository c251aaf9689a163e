"""The tests' reader of Seatbelt profiles, held against what sandbox-runtime says that its own profile does."""

import pytest

from tests.conftest import need
from tests.harness import seatbelt

APP = "/Users/dev/app"


def test_it_reads_the_vendors_profile():
    need("npm")
    profile = seatbelt.vendors(
        APP,
        readConfig={"denyOnly": ["/Users/dev", f"{APP}/secret"], "allowWithinDeny": [APP, "/Users/dev/*.txt"]},
        writeConfig={"allowOnly": [APP], "denyWithinAllow": [f"{APP}/etc/kept"]},
        httpProxyPort=8080,
        allowUnixSockets=["/srv/one.sock"],
    )
    read = ["/etc/hosts", f"{APP}/a", "/Users/dev/a.txt", "/Users/dev/.ssh/id", f"{APP}/secret"]
    assert [path for path in read if profile.can_read(path)] == read[:3]
    written = [f"{APP}/a", f"{APP}/etc/kept", f"{APP}/a/b/.vscode/x", f"{APP}/.git/config", f"{APP}2/a"]
    assert [*filter(profile.can_write, written)] == [*filter(profile.can_create, written)] == written[:1]
    assert profile.can_move(f"{APP}/a") and not profile.can_move(f"{APP}/etc")
    targets = ["localhost:8080", "/srv/one.sock", "localhost:8081", "example.com:8080", "/srv/two.sock"]
    assert [*filter(profile.can_connect, targets)] == targets[:2]
    assert profile.can_listen("localhost:8080") and not profile.can_listen("localhost:3000")
    assert profile.allows("signal", target="same-sandbox") and not profile.allows("signal", target="others")


def test_a_rule_for_one_operation_beats_a_later_one_for_its_family():
    text = '(version 1) (deny default) (deny file-write-unlink) (allow file-write* (subpath (param "P")))'
    profile = seatbelt.Profile.of_command(["/usr/bin/sandbox-exec", "-D", "P=/a=b", "-p", text, "true"])
    assert profile.can_write("/a=b/c") and not profile.can_move("/a=b/c") and not profile.can_write("/a")


def test_an_unknown_filter_is_an_error():
    with pytest.raises(KeyError):
        seatbelt.Profile("(deny default) (allow file-read* (novel 1))").can_read("/a")
