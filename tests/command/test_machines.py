"""The machines of a mixed fleet, as far as Linux can play them."""

import shutil

from tests.conftest import need
from tests.harness import tools
from tests.harness.world import BIN, HOME, POLICY


def test_a_mac_compares_paths_without_case(world, claude):
    world.write("~/Library/Keychains/login.keychain-db", "")
    world.profile("lower", 'settings.sandbox.filesystem.allowRead = ["~/library"]')
    world.profile("shared", f'extends = "vm"\nvm = {{backend = "lima", mounts = ["{HOME.upper()}"]}}')
    on_a_mac = ("explain", "--platform", "macos", "--profile")
    assert world.json(*on_a_mac, "lower")["verdict"] == "partial"
    assert world.json("explain", "--profile", "lower")["verdict"] == "contained"
    assert "covers the home folder" in str(world.json(*on_a_mac, "shared")["findings"])


def test_wsl(world, claude):
    npm = "/mnt/c/Users/dev/AppData/Roaming/npm"
    world.write(f"{npm}/claude", "#!/bin/sh\ntouch /tmp/ran\n", 0o755)
    world.write("~/linked/claude.exe", b"MZ\x90\0", 0o755)
    world.sh("ln -s claude.exe ~/linked/claude")
    world.write("~/wrapped/claude", '#!/bin/sh\nexec /mnt/c/Users/dev/.local/bin/claude.exe "$@"\n', 0o755)
    for folder in (npm, f"{HOME}/linked", f"{HOME}/wrapped"):
        done = world.launch(env={"PATH": f"/usr/bin:{folder}"})
        assert done.returncode == 77 and "Install Claude Code inside WSL" in done.stderr
    plan = world.explain(env={"PATH": f"{npm}:{world.env['PATH']}"})
    assert (plan["argv"][0], plan["verdict"]) == (f"{BIN}/claude", "contained")
    world.json("doctor", env={"PATH": f"{world.env['PATH']}:{npm}"})
    assert not world.path("/tmp/ran").exists()
    world.write(
        drop_in := "/mnt/c/Program Files/ClaudeCode/managed-settings.d/a.json", {"wslInheritsWindowsSettings": "true"}
    )
    first = world.explain()["findings"][0]
    assert (first["id"], first["source"]["file"]) == ("windows-policy", drop_in)


def test_what_the_administrator_got_wrong_is_said_at_launch(world, claude):
    world.write(POLICY, "settings.sandbox = {quantumMode = true, network.allowManagedDomainsOnly = true}")
    for _ in range(2):
        done = world.launch()
        assert done.returncode == 0 and "quantumMode is not a setting" in done.stderr
        assert "allowManagedDomainsOnly is ignored" in done.stderr
    world.write("/etc/sbx-claude/profiles/team.toml", "")
    world.path("/etc/sbx-claude/profiles").chmod(0o700)
    done = world.launch("--profile", "team")
    assert done.returncode == 78 and "/etc/sbx-claude/profiles: cannot be read" in done.stderr
    assert world.launch("sbx", "version").stdout.startswith("sbx-claude 0.")


def test_a_lost_end_marker_loses_no_line(world):
    world.write("~/.bashrc", "above\n")
    world.launch("sbx", "setup")
    world.sh("sed -i '/<<< sbx-claude/d' ~/.bashrc; echo below >>~/.bashrc")
    before = world.tree(HOME)
    for flags in ([], ["--shim"], ["--undo"]):
        done = world.launch("sbx", "setup", *flags)
        assert done.returncode == 78 and f"{HOME}/.bashrc: line 2: " in done.stderr and world.tree(HOME) == before


def test_run_takes_a_newer_python_as_soon_as_there_is_one(world):
    """The old Python is this machine's, told that it is 3.9."""
    need("/usr/bin/python3")
    world.write("~/old/sitecustomize.py", "import sys; sys.version_info = (3, 9, 6, 'final', 0)")
    old = f'#!/bin/sh\nPYTHONPATH={HOME}/old exec /usr/bin/python3 "$@"\n'
    for place in ("old/python3", "clone/.venv/bin/python", "clone/.venv/bin/pip"):
        world.write(f"~/{place}", old, 0o755)
    shutil.copy(tools.CHECKOUT / "scripts/prepare.sh", world.path("~/clone"))
    # With `cmp` content, pip is left out: it has no network here.
    script = "top=~/clone; . $top/prepare.sh; cmp() { :; }; need_venv; $venv/bin/python -c 'import sys; print(sys.version_info >= (3, 10))'"
    first = world.run("/bin/sh", "-ec", script, env={"PATH": f"{HOME}/old"})
    assert first.returncode == 1 and "Python 3.10 or newer is needed" in first.stderr
    world.path("/usr/local/bin/python3").symlink_to("/usr/bin/python3")
    assert world.run("/bin/sh", "-ec", script, env={"PATH": f"{HOME}/old"}).stdout == "True\n"
