"""Everyday tools under the macOS plan, with EPERM injected on what it hides. `test_registries` has the package managers."""

import pytest

from tests.conftest import need
from tests.harness import eperm
from tests.harness.world import HOME


@pytest.fixture(params=eperm.MODES)
def on_a_mac(request, real):
    need("strace")
    return lambda script: eperm.run(real, script, mode=request.param)


def test_the_imitation_hides_and_protects_what_the_plan_does(real, on_a_mac):
    done = on_a_mac("cat ~/.ssh/id_ed25519 README; touch ~/new inside; mktemp; echo key:$ANTHROPIC_API_KEY")
    assert done.stdout == "start\nkey:\n"
    assert f"{HOME}/.ssh/id_ed25519: Operation not permitted" in done.stderr and "/var/folders" in done.stderr
    assert real.path("inside").exists() and not real.path("~/new").exists()


def test_gh_works_with_the_grant(real, on_a_mac):
    need("gh")
    real.write("~/.config/gh/hosts.yml", "github.com:\n  oauth_token: gho_canary\n  user: tester\n")
    real.write("~/.config/gh/config.yml", "editor: vi\n")
    real.sh("sbx-claude sbx allow github")
    done = on_a_mac("gh auth token; gh alias set co-new 'pr checkout' >/dev/null 2>&1; gh alias list | grep -c co-new")
    assert (done.stdout, done.stderr) == ("stand-in\n1\n", "")


def test_git_commits_and_stashes(real, on_a_mac):
    real.write("~/.gitconfig", real.read("~/.gitconfig") + '[url "https://me:canary@example.com/"]\ninsteadOf = x:\n')
    real.write("~/.git-credentials", "https://me:canary@example.com\n")
    real.write("~/.config/git/ignore", "ignored\n")
    done = on_a_mac(
        "set -e; touch new ignored; git add -A; git commit -qm new; echo x >new; git stash -q; git status -s"
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert real.sh("git show --format=%an --name-only").split() == ["Tester", "new"]
