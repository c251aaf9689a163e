"""The keys of Claude Code's settings: their shapes, where they count, and which of them loosen the sandbox."""

from launcher.lean_typing import Any


def _keys(shape: object, names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), shape)


SANDBOX = {
    **_keys(
        bool,
        """enabled failIfUnavailable autoAllowBashIfSandboxed allowUnsandboxedCommands enableWeakerNestedSandbox
        allowNestedUserNamespaces allowNewRepositories enableWeakerNetworkIsolation allowAppleEvents
        allowManagedExcludedCommandsOnly""",
    ),
    **_keys(str, "bwrapPath socatPath"),
    **_keys(dict, "ignoreViolations ripgrep"),
    **_keys([str], "excludedCommands enabledPlatforms"),
    "limits": ("all", "network"),
    "network": {
        **_keys([str], "allowedDomains deniedDomains allowUnixSockets allowMachLookup"),
        **_keys(bool, "strictAllowlist allowManagedDomainsOnly allowAllUnixSockets allowLocalBinding"),
        **_keys(list, "allow ask deny"),
        **_keys(float, "httpProxyPort socksProxyPort"),
        "allowLocalPorts": [float],
        "covers": ("commands", "everything"),
        "tlsTerminate": dict,
    },
    "filesystem": {
        **_keys([str], "allowWrite denyWrite denyRead allowRead"),
        **_keys(list, "allow ask deny"),
        **_keys(bool, "allowManagedReadPathsOnly disabled"),
    },
    "credentials": {
        "preset": ("standard", "none"),
        "files": [{"path": str, "mode": ("deny", "mask"), "*": object}],
        "envVars": [{"name": str, "mode": ("deny", "mask"), "*": object}],
        "allowPlaintextInject": bool,
        "awsPairs": list,
        "sigv4": dict,
    },
}
PERMISSIONS = {
    **_keys(
        [str],
        """allow deny ask additionalDirectories blockReadsExemptPaths workingDirectoriesAsGiven
        workingDirectoriesExclude""",
    ),
    **_keys(
        bool,
        """blockReadsOutsideWorkingDirectories blockWritesOutsideWorkingDirectories denyInsteadOfPrompting
        webFetchAllowRulesSkipAsk""",
    ),
    **_keys(("disable",), "disableBypassPermissionsMode disableAutoMode"),
    "defaultMode": ("acceptEdits", "auto", "bypassPermissions", "default", "manual", "dontAsk", "plan"),
}
SETTINGS = {
    "sandbox": SANDBOX,
    "permissions": PERMISSIONS,
    "worktree": {"bgIsolation": ("worktree", "none"), "*": object},
    **_keys(
        str,
        """$schema advisorModel agent apiKeyHelper askUserQuestionTimeout attributionProject autoMemoryDirectory
        autoUpdatesChannel availableModelsMatch awsAuthRefresh awsCredentialExport claudeMd crossSessionInbound
        customHeadersHelper daemonColdStart defaultShell defaultView desktopMcpServersListScope dialogExpiry
        disableAutoMode disableDeepLinkRegistration downloadsMirrorUrl editorMode effortLevel feedbackDrafts
        forceLoginGatewayUrl forceLoginMethod gcpAuthRefresh keybindingFlavor language lockedEffortLevel
        managedSourcesBehavior maxEffortLevel minimumVersion model otelHeadersHelper outputStyle
        parentSettingsBehavior plansDirectory pluginTrustMessage prUrlTemplate preferredNotifChannel
        processWrapper promptCacheTtl proxyAuthHelper requiredMaximumVersion requiredMinimumVersion
        subagentPromptCacheTtl teammateMode theme timeFormat timeZone tui viewMode workflowSizeGuideline""",
    ),
    **_keys(
        dict,
        """additionalMarketplaces attributionProjectPolicy autoMode enabledPlugins env extraKnownMarketplaces
        fileSuggestion hooks inferenceIdpOidc managedMcpServers modelOverrides modelPicker modelPricing
        modelSettings pluginConfigs pluginRedirects policyHelper remote skillOverrides spellcheck
        spinnerTipsOverride spinnerVerbs statusLine subagentStatusLine vimInsertModeRemaps voice""",
    ),
    **_keys(
        bool,
        """agentPushNotifEnabled allowAllClaudeAiMcps allowClaudeInChromeWithManagedMcp allowManagedHooksOnly
        allowManagedMcpServersOnly allowManagedPermissionRulesOnly allowNestedModelAccessUnderForceLogin
        alwaysThinkingEnabled autoCompactEnabled autoContinueAtUsageLimit autoDreamEnabled autoMemoryEnabled
        autoScrollEnabled autoUploadSessions bashEditDiffEnabled channelsEnabled disableAgentView disableAllHooks
        disableArtifact disableBundledSkills disableClaudeAiConnectors disableCommandPluginSources
        disableRemoteControl disableReplyCheck disableSideloadFlags disableSkillShellExecution
        disableWindowsBashCommandSplit disableWorkflows emojiCompletionEnabled enableAllProjectMcpServers
        enableArtifact enableWorkflows enforceAvailableModels fastMode fastModePerSessionOptIn
        fileCheckpointingEnabled forceRemoteSettingsRefresh idleCompaction includeCoAuthoredBy
        includeGitInstructions inputNeededNotifEnabled isolatePeerMachines precomputeCompactionEnabled
        prefersReducedMotion promptSuggestionEnabled remoteControlAtStartup respectGitignore
        respondToBashCommands showClearContextOnPlanAccept showMessageTimestamps showThinkingSummaries
        showTurnDuration skipAutoPermissionPrompt skipDangerousModePermissionPrompt skipWebFetchPreflight
        spinnerTipsEnabled switchModelsOnFlag syncClaudeAiPlugins syncClaudeAiSkills syntaxHighlightingDisabled
        terminalProgressBarEnabled terminalTitleFromRename todoFeatureEnabled ultracode useAutoModeDuringPlan
        verbose voiceEnabled wheelScrollAccelerationEnabled workflowKeywordTriggerEnabled
        wslInheritsWindowsSettings""",
    ),
    **_keys(
        float,
        """autoCompactWindow bashOutputMaxChars cleanupPeriodDays desktopSessionCleanupPeriodDays feedbackSurveyRate
        maxProseWidth skillListingBudgetFraction skillListingMaxDescChars taskOutputMaxChars""",
    ),
    **_keys(
        object,
        """allowedProviders attribution fallbackModel forceLoginOrgUUID strictPluginOnlyCustomization""",
    ),
    **_keys(
        [str],
        """allowedHttpHookUrls appendPlugins availableModels claudeMdExcludes companyAnnouncements deniedModels
        disabledMcpjsonServers enabledMcpjsonServers gatewayInternalNetworks httpHookAllowedEnvVars
        pluginSuggestionMarketplaces prependPlugins""",
    ),
    **_keys(
        list,
        """allowedChannelPlugins allowedMarketplaces allowedMcpServers blockedMarketplaces deniedMcpServers
        footerLinksRegexes sshConfigs sshHostCommands strictKnownMarketplaces""",
    ),
}

# Claude Code drops a wrongly typed entry in these lists, and keeps the file.
FORGIVEN = ("permissions.allow[", "permissions.deny[", "permissions.ask[")

MANAGED_ONLY = """policyHelper allowManagedHooksOnly allowManagedPermissionRulesOnly allowManagedMcpServersOnly
    managedSourcesBehavior sandbox.allowManagedExcludedCommandsOnly sandbox.bwrapPath sandbox.socatPath
    sandbox.network.allowManagedDomainsOnly sandbox.filesystem.allowManagedReadPathsOnly""".split()
NOT_FROM_REPOSITORY = """processWrapper sandbox.allowNestedUserNamespaces sandbox.allowAppleEvents sandbox.limits
    sandbox.ripgrep sandbox.filesystem.disabled sandbox.credentials.preset""".split()
MODES_NOT_FROM_REPOSITORY = ("auto", "bypassPermissions")
# What a strict sandbox no longer takes from a repository; `versions.REPOSITORY_IGNORED` says since when.
STRICT_IGNORES = """sandbox.excludedCommands sandbox.filesystem.allowWrite sandbox.filesystem.allow
    sandbox.filesystem.allowRead sandbox.network.allowedDomains sandbox.network.allow sandbox.network.allowUnixSockets
    sandbox.network.allowAllUnixSockets sandbox.network.allowLocalBinding sandbox.network.allowLocalPorts
    sandbox.network.allowMachLookup sandbox.network.httpProxyPort sandbox.network.socksProxyPort
    sandbox.enableWeakerNestedSandbox sandbox.enableWeakerNetworkIsolation sandbox.allowNewRepositories""".split()
IGNORED_UNDER_SCRUB = ("sandbox.excludedCommands", "sandbox.filesystem.disabled", "sandbox.allowNestedUserNamespaces")

DOMAINS = "sandbox.network.allowedDomains"
STRICT = {"sandbox.enabled": True, "sandbox.allowUnsandboxedCommands": False}

# key: (the loose value, the platform where it counts or "", what it opens, what it allows)
LOOSE_SCALARS: dict[str, tuple[object, str, tuple[str, ...], str]] = {
    "sandbox.filesystem.disabled": (True, "", ("files", "credentials"), "read and write every file"),
    "sandbox.allowNestedUserNamespaces": (True, "linux", ("files", "credentials"), "get around the file protections"),
    "sandbox.enableWeakerNestedSandbox": (True, "linux", ("key",), "see the host's processes"),
    "sandbox.network.allowAllUnixSockets": (True, "", ("network",), "use any Unix socket, such as Docker's"),
    "sandbox.limits": ("network", "macos", ("files",), "write almost every file"),
    "sandbox.allowAppleEvents": (True, "macos", ("files", "network"), "start applications outside the sandbox"),
    "sandbox.allowNewRepositories": (True, "macos", ("files",), "write git hooks that the host later runs"),
    "sandbox.enableWeakerNetworkIsolation": (True, "macos", ("network",), "send data out through trustd"),
    "sandbox.network.allowLocalBinding": (True, "macos", ("network",), "connect to services on localhost"),
}
# Lists and ports, which no higher scope can take back. key: (platform, what it allows)
LOOSE_NETWORK = {
    "sandbox.network.httpProxyPort": ("", "use a proxy other than the domain filter"),
    "sandbox.network.socksProxyPort": ("", "use a proxy other than the domain filter"),
    "sandbox.network.allowUnixSockets": ("macos", "use Unix sockets"),
    "sandbox.network.allowLocalPorts": ("macos", "connect to local ports"),
    "sandbox.network.allowMachLookup": ("macos", "call services outside the sandbox"),
}

PATH_LISTS = tuple(
    f"sandbox.filesystem.{name}" for name in "allowWrite allow allowRead denyWrite denyRead deny ask".split()
)
PATH_LISTS += ("sandbox.credentials.files",)
READ_DENY_LISTS = (
    "sandbox.filesystem.denyRead",
    "sandbox.filesystem.deny",
    "sandbox.filesystem.ask",
    "sandbox.credentials.files",
)
RULE_LISTS = ("permissions.allow", "permissions.ask", "permissions.deny")

# Settings that name a program for Claude Code to run outside the sandbox.
RUNS_PROGRAMS = """hooks statusLine subagentStatusLine fileSuggestion apiKeyHelper customHeadersHelper proxyAuthHelper
    awsCredentialExport awsAuthRefresh gcpAuthRefresh otelHeadersHelper processWrapper enabledPlugins
    extraKnownMarketplaces additionalMarketplaces""".split()

# Anyone can receive data under these, and the proxy does not look inside TLS.
BROAD_DOMAINS = """github.com githubusercontent.com gitlab.com bitbucket.org amazonaws.com googleapis.com
    pastebin.com slack.com discord.com workers.dev""".split()
