"""The rules, in one list. Each is a small function with its finding's id, message and fix beside the condition."""

from launcher.features.table import FEATURES
from launcher.model import findings
from launcher.model.feature import Rule
from launcher.model.findings import Finding
from launcher.model.launch import Launch
from launcher.rules import loosening, machine, notes, opened_paths, prompts, variables

RULES: tuple[Rule, ...] = (
    machine.version_unknown, machine.sandbox_unavailable, machine.managed_unreadable, machine.policy_helper,
    machine.windows_policy, machine.processes_visible,
    loosening.not_strict, loosening.platform_left_out, loosening.loose_keys, loosening.every_domain,
    loosening.excluded_commands,
    variables.key_visible, variables.secrets_passed, variables.secrets_kept,
    opened_paths.granted_paths, opened_paths.reopened_stores, opened_paths.denial_undone, opened_paths.stores_visible,
    prompts.elsewhere,
    *(rule for feature in FEATURES for rule in feature.rules),
    notes.version, notes.rejected_files, notes.unknown_keys, notes.newer_keys, notes.ignored_keys,
    notes.overridden_keys, notes.own_login, notes.untrusted_repository, notes.project_runs_later, notes.store_replaced,
)  # fmt: skip


def apply(launch: Launch, *rules: Rule) -> tuple[Finding, ...]:
    return findings.ordered(finding for each in launch.per_managed_source() for rule in rules for finding in rule(each))
