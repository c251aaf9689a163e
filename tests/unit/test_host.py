import os
import plistlib
import subprocess

import pytest

from launcher.base import files
from launcher.claude.settings import relocated
from launcher.host import project, sandbox, scopes

MAC = "/Library/Application Support/ClaudeCode"


def test_managed_sources_on_macos(tmp_path):
    def names():
        return [
            os.path.basename(layer.file)
            for layer in scopes.managed("macos", str(tmp_path / "config"), "dev", str(tmp_path))
        ]

    for name in (
        "managed-settings.json",
        "managed-settings.d/10.json",
        "managed-settings.d/20.json",
        "managed-settings.d/.x.json",
    ):
        files.write(f"{tmp_path}{MAC}/{name}", '{"model": "x"}')
    assert names() == ["20.json", "10.json", "managed-settings.json"]
    plist = f"{tmp_path}/Library/Managed Preferences/dev/com.anthropic.claudecode.plist"
    files.write(plist, plistlib.dumps({"model": "x"}, fmt=plistlib.FMT_BINARY))
    assert names() == ["com.anthropic.claudecode.plist"]
    files.write(plist, plistlib.dumps({"managedSourcesBehavior": "merge"}))
    files.write(f"{tmp_path}/config/remote-settings.json", '{"model": "x"}')
    assert names() == [
        "remote-settings.json",
        "com.anthropic.claudecode.plist",
        "20.json",
        "10.json",
        "managed-settings.json",
    ]
    files.write(plist, "<?xml version='1.0'?><plist><dict>")
    assert scopes.managed("macos", "/none", "dev", str(tmp_path))[0].rejected


@pytest.mark.parametrize(
    ("release", "apparmor", "container", "cause", "fix"),
    [
        ("4.4.0-19041-Microsoft", False, False, "WSL1", "wsl --set-version"),
        ("6.8.0-generic", True, False, "AppArmor", "/etc/apparmor.d/bwrap"),
        ("6.8.0-generic", True, True, "container", "unmask"),
        ("5.15.0-microsoft-standard-WSL2", False, False, "installed but blocked", "sysctl"),
    ],
)
def test_why_bubblewrap_is_blocked(release, apparmor, container, cause, fix):
    found = sandbox.why_blocked("denied", release, apparmor, container)
    assert found.state == "blocked" and cause in found.detail and fix in found.fix


def git(folder, *args):
    env = {
        "PATH": os.environ["PATH"],
        "HOME": str(folder),
        "EMAIL": "a@example.com",
        "GIT_AUTHOR_NAME": "a",
        "GIT_COMMITTER_NAME": "a",
    }
    subprocess.run(["git", "-C", folder, *args], env=env, check=True, capture_output=True)


def test_projects(tmp_path):
    home = tmp_path.resolve()
    for name in ("app/web", "notes", "forged"):
        (home / name).mkdir(parents=True)
    (home / "app/web/package.json").write_text("{}")
    git(home, "init")
    git(home / "app", "init")
    assert project.around(str(home / "notes"), str(home)).root == str(home / "notes")
    assert not project.around(str(home / "app"), str(home)).uses_npm
    git(home / "app", "add", "-A")
    git(home / "app", "commit", "-m", "start")
    git(home / "app", "worktree", "add", "../linked")
    assert project.around(str(home / "app"), str(home)).uses_npm
    linked = project.around(str(home / "linked/web"), str(home))
    assert (linked.root, linked.main_checkout) == (str(home / "linked"), str(home / "app"))
    git(home / "app", "-c", "protocol.file.allow=always", "submodule", "add", str(home / "linked"), "part")
    assert project.around(str(home / "app/part"), str(home)).common_dir == str(home / "app/.git/modules/part")
    for target in ("app/.git/worktrees/linked", "app/.git/modules/part", ".git"):
        (home / "forged/.git").write_text(f"gitdir: {home / target}\n")
        assert project.around(str(home / "forged"), str(home)).common_dir is None


def test_paths_keep_their_meaning_in_our_file():
    given = {
        "sandbox": {"filesystem": {"denyRead": ["./a", "~/b", "/c"], "allow": [{"path": ["d"]}]}},
        "permissions": {"deny": ["Read(/e)", "Read(//f)", "Read(g)", "Bash(/bin/rm *)"]},
    }
    assert relocated(given, "/conf") == {
        "sandbox": {"filesystem": {"denyRead": ["/conf/a", "~/b", "/c"], "allow": [{"path": ["/conf/d"]}]}},
        "permissions": {"deny": ["Read(//conf/e)", "Read(//f)", "Read(g)", "Bash(/bin/rm *)"]},
    }
