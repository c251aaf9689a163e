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
