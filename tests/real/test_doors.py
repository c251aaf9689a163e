"""The walls as a user meets them, and the doors that the day in test_day.py does not go through."""

import re

from tests.conftest import need
from tests.harness.world import HOME, PORT, wait_until

BLOCKED = r"hosts were blocked: new\.example\.com; `sbx-claude sbx allow`"


def test_a_session_explains_its_walls(real, route):
    need("ssh-keygen", "curl")
    real.sh(f"""ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/signing; git config --global gpg.format ssh
        git config --global user.signingkey {HOME}/.ssh/signing; git config --global commit.gpgsign true""")
    real.settings(user={"sandbox": {"network": {"strictAllowlist": True}}})  # a bare 403, as in auto mode
    prompts, answer = [], real.stub.answer
    real.stub.answer = lambda request: prompts.append(str(request.get("system"))) or answer(request)
    screen = real.shell()
    screen.line(f"sbx-claude {' '.join(route)} --append-system-prompt 'Be brief.'")
    screen.at_prompt().wait("sbx ✓")
    output = screen.bang(
        "git commit --allow-empty -m x; curl -sS https://new.example.com; sbx-claude sbx allow signing; true"
    )
    assert "cannot use your signing key" in output and "403" in output and "In another terminal" in output
    assert not real.path("~/.config/sbx-claude/grants.toml").exists()
    assert any("Be brief." in prompt and "sbx-claude sbx allow" in prompt for prompt in prompts)
    assert f"▎ sbx-claude: On the {route[1]} route" in screen.text
    said = len(screen.raw)
    screen.type("/exit")
    screen.until(lambda: re.search(BLOCKED + r"[^\n]*\n[^\n]*shell> ", screen.raw[said:].decode(errors="replace")))
    assert screen.raw.count(b"hosts were blocked") == 1
    assert "sbx allow domain new.example.com" in real.launch("sbx", "allow").stdout


def test_gnupg_signs_gits_objects_and_nothing_else(real):
    need("gpg", "gpg-agent", "redis-server", "redis-cli")
    real.sh("""gpg -q --batch --passphrase '' --quick-generate-key 'Tester <tester@example.com>' ed25519 >/dev/null 2>&1
        git config --global commit.gpgsign true; git config gpg.program "$PWD/mine"
        redis-server --bind ::1 --save '' --daemonize yes
        sbx-claude sbx allow signing; sbx-claude sbx allow reach 6379""")
    real.write("mine", f"#!/bin/sh\ntouch {HOME}/ran\n", 0o755)
    output = real.session("--profile", "scrub").bang(f"""
        git commit -q --allow-empty -m signed; git tag -s -m signed v1; redis-cli ping
        echo 'I owe you' | "$(git config gpg.openpgp.program)" --status-fd=2 -bsau 'Tester <tester@example.com>'
        gpg --list-secret-keys 2>/dev/null | grep -c Tester; curl -s localhost:{PORT} || echo closed""")
    assert output == "PONG\nsbx-claude: only git's commits and tags are signed\n0\nclosed\n"
    assert not real.path("~/ran").exists()
    real.sh("git config --unset gpg.program; git verify-commit HEAD; git verify-tag v1")


def test_ports_belong_to_one_session(real):
    """Two projects have the same `serve` port, and only the first may reach the stub's."""
    need("curl")
    other = f"{HOME}/work/second"
    real.repository(other)
    real.sh(f"sbx-claude sbx allow serve 3000 --everywhere; sbx-claude sbx allow reach {PORT}")
    squatter = real.terminal("socat", "TCP-LISTEN:3000,reuseaddr,fork", "SYSTEM:echo host")
    wait_until(lambda: real.sh("ss -Hltn sport 3000"))
    first = real.session("--profile", "scrub")
    first.wait("port 3000 is in use on the host")
    second = real.session("--profile", "scrub", cwd=other)
    second.wait("port 3000 is in use by another session too, in ~/work/app")

    first.type("socat TCP-LISTEN:3000,reuseaddr,fork 'SYSTEM:echo first'", bang=True)
    first.wait(r"ctrl\+b")
    first.send("\x02")
    first.wait("background")
    trial = f"socat -u TCP:localhost:3000 - 2>/dev/null; curl -s localhost:{PORT} && echo reached; true"
    assert first.bang(trial) == "first\nreached\n" and second.bang(trial) == ""
    assert "port 3000 cannot be opened on the host" in first.text
    squatter.send("\x03")
    wait_until(lambda: real.run("socat", "-u", "TCP:localhost:3000", "-").stdout == "first\n")
