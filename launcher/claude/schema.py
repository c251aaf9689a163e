"""The shape of Claude Code's settings: the rows of `keys`, and the types of the keys that do not bear on containment."""

from typing import Any

from launcher.base import shapes
from launcher.claude.keys import KEYS


def _keys(shape: object, names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), shape)


SETTINGS: dict[str, Any] = {
    "worktree": {"bgIsolation": ("worktree", "none"), "*": object},
    **_keys(str, """$schema advisorModel agent askUserQuestionTimeout attributionProject autoMemoryDirectory
        autoUpdatesChannel availableModelsMatch claudeMd crossSessionInbound daemonColdStart defaultShell defaultView
        desktopMcpServersListScope dialogExpiry disableAutoMode disableDeepLinkRegistration downloadsMirrorUrl
        editorMode effortLevel feedbackDrafts forceLoginGatewayUrl forceLoginMethod keybindingFlavor language
        lockedEffortLevel maxEffortLevel minimumVersion model outputStyle parentSettingsBehavior plansDirectory
        pluginTrustMessage prUrlTemplate preferredNotifChannel promptCacheTtl requiredMaximumVersion
        requiredMinimumVersion subagentPromptCacheTtl teammateMode theme timeFormat timeZone tui viewMode
        workflowSizeGuideline"""),
    **_keys(dict, """attributionProjectPolicy autoMode inferenceIdpOidc managedMcpServers modelOverrides modelPicker
        modelPricing modelSettings pluginConfigs pluginRedirects remote skillOverrides spellcheck spinnerTipsOverride
        spinnerVerbs vimInsertModeRemaps voice"""),
    **_keys(bool, """agentPushNotifEnabled allowAllClaudeAiMcps allowClaudeInChromeWithManagedMcp
        allowNestedModelAccessUnderForceLogin alwaysThinkingEnabled autoCompactEnabled autoContinueAtUsageLimit
        autoDreamEnabled autoMemoryEnabled autoScrollEnabled autoUploadSessions bashEditDiffEnabled channelsEnabled
        disableAllHooks disableArtifact disableBundledSkills disableClaudeAiConnectors disableCommandPluginSources
        disableRemoteControl disableReplyCheck disableSideloadFlags disableSkillShellExecution
        disableWindowsBashCommandSplit disableWorkflows emojiCompletionEnabled enableAllProjectMcpServers
        enableArtifact enableWorkflows enforceAvailableModels fastMode fastModePerSessionOptIn fileCheckpointingEnabled
        forceRemoteSettingsRefresh idleCompaction includeCoAuthoredBy includeGitInstructions inputNeededNotifEnabled
        isolatePeerMachines precomputeCompactionEnabled prefersReducedMotion promptSuggestionEnabled
        remoteControlAtStartup respectGitignore respondToBashCommands showClearContextOnPlanAccept
        showMessageTimestamps showThinkingSummaries showTurnDuration skipAutoPermissionPrompt
        skipDangerousModePermissionPrompt skipWebFetchPreflight spinnerTipsEnabled switchModelsOnFlag
        syncClaudeAiPlugins syncClaudeAiSkills syntaxHighlightingDisabled terminalProgressBarEnabled
        terminalTitleFromRename todoFeatureEnabled ultracode useAutoModeDuringPlan verbose voiceEnabled
        wheelScrollAccelerationEnabled workflowKeywordTriggerEnabled wslInheritsWindowsSettings"""),
    **_keys(float, """autoCompactWindow bashOutputMaxChars cleanupPeriodDays desktopSessionCleanupPeriodDays
        feedbackSurveyRate maxProseWidth skillListingBudgetFraction skillListingMaxDescChars taskOutputMaxChars"""),
    **_keys(object, """allowedProviders attribution fallbackModel forceLoginOrgUUID strictPluginOnlyCustomization"""),
    **_keys([str], """allowedHttpHookUrls appendPlugins availableModels claudeMdExcludes companyAnnouncements
        deniedModels disabledMcpjsonServers enabledMcpjsonServers gatewayInternalNetworks httpHookAllowedEnvVars
        pluginSuggestionMarketplaces prependPlugins"""),
    **_keys(list, """allowedChannelPlugins allowedMarketplaces allowedMcpServers blockedMarketplaces deniedMcpServers
        footerLinksRegexes sshConfigs sshHostCommands strictKnownMarketplaces"""),
}  # fmt: skip
for _key, _row in KEYS.items():
    *_tables, _name = _key.split(".")
    _holder = SETTINGS
    for _table in _tables:
        _holder = _holder.setdefault(_table, {})
    _holder[_name] = _row.shape

# Claude Code drops a wrongly typed entry in these lists, and keeps the file.
FORGIVEN = ("permissions.allow[", "permissions.deny[", "permissions.ask[")
MODES_NOT_FROM_REPOSITORY = ("auto", "bypassPermissions")
# Anyone can receive data under these, and the proxy does not look inside TLS.
BROAD_DOMAINS = """github.com githubusercontent.com gitlab.com bitbucket.org amazonaws.com googleapis.com
    pastebin.com slack.com discord.com workers.dev""".split()


def unknown_keys(settings: dict[str, Any]) -> list[str]:
    return [problem.key for problem in shapes.problems(settings, SETTINGS) if not problem.expected]
