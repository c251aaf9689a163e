"""The tests that `./run guarded` leaves out, since they need what the machine-wide guard rules out."""

# Each reason, with parts of the ids of its tests.
RULED_OUT = {
    "needs the background route": [
        "background",
        "test_a_thousand_entries_in_home",
        "test_a_gap_in_the_fence",
        "test_where_the_home_folder_is_hidden_in_another_way[open",
    ],
    "needs a `!` outside the sandbox, which the guard refuses": [
        "test_a_claude_that_ignores_our_settings_fails_and_later_launches_know[scrub",
        "test_direct_covers_bang",
        "test_direct_fails",
        "test_each_route_passes_and_leaves_nothing",
        "test_the_readme_has_its_real_output",
        "test_without_the_guard_",
        "-managed-platforms-",
        "foreground-managed-no-filesystem-",
        "scrub-managed-scrub-off-",
    ],
    "needs a user's exclusion to count": [
        "test_a_loosening_edit_is_held_back",
        "test_only_an_exclusion_that",
        "test_the_report_for_a_bug_has_nothing_personal",
        "test_with_hooks_off",
        "foreground-user-excluded-",
    ],
    "needs a setting that the guard's own outrank": [
        "test_a_disagreement_fails",
        "test_a_managed_file_that_turns_the_sandbox_off_fails",
        "test_arguments_that_loosen[foreground-args1",
        "test_arguments_that_loosen[scrub-args1",
        "test_doctor_agrees_with_sandbox_status",
        "test_under_a_refusing_policy_no_profile_starts_uncontained",
        "-managed-not-strict-",
        "-managed-off-",
        "-prefix-taken",
    ],
    "installs or removes the guard itself": [
        "test_for_every_user",
        "test_from_install_to_uninstall",
        "test_machine_guard.py",
    ],
}


def reason(test_id):
    return next((why for why, parts in RULED_OUT.items() if any(part in test_id for part in parts)), None)
