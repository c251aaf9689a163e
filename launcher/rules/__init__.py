"""The rules, in one list. Each is a small function with its finding's id, message and fix beside the condition."""

from collections.abc import Callable, Iterator

from launcher.model import findings
from launcher.model.findings import Finding
from launcher.model.launch import Launch
from launcher.rules import doors, grants, helpers, loosening, machine, notes, prompts, variables

Rule = Callable[[Launch], Iterator[Finding]]

RULES: tuple[Rule, ...] = (
    machine.version_unknown, machine.sandbox_unavailable, machine.managed_unreadable, machine.policy_helper,
    machine.windows_policy, machine.processes_visible,
    loosening.not_strict, loosening.platform_left_out, loosening.loose_keys, loosening.every_domain,
    loosening.excluded_commands,
    variables.key_visible, variables.secrets_passed, variables.secrets_kept,
    grants.granted_paths, grants.reopened_stores, grants.denial_undone, grants.stores_visible,
    helpers.helper_open, helpers.prefix_taken, helpers.preloaded, helpers.file_tools_open, prompts.elsewhere,
    doors.ports, doors.tokens, doors.signing, doors.localhost_on_linux, doors.gh_in_keychain,
    notes.version, notes.rejected_files, notes.unknown_keys, notes.newer_keys, notes.ignored_keys,
    notes.overridden_keys, notes.own_login, notes.untrusted_repository, notes.project_runs_later, notes.store_replaced,
)  # fmt: skip


def apply(launch: Launch, *rules: Rule) -> tuple[Finding, ...]:
    return findings.ordered(finding for tier in launch.tiers() for rule in rules for finding in rule(tier))
