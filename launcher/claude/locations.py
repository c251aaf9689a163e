"""Where Claude Code keeps things, and where credentials lie."""

MANAGED_FOLDER = {"linux": "/etc/claude-code", "macos": "/Library/Application Support/ClaudeCode"}
MDM_FOLDER = "/Library/Managed Preferences"
MDM_DOMAIN = "com.anthropic.claudecode"
WINDOWS_POLICY = "/mnt/c/Program Files/ClaudeCode/managed-settings.json"
INSTALLED_AT = (".local/bin/claude", ".claude/local/claude")

# The scrub variable makes these writable for every command. So it does /tmp, which is a temporary folder.
SCRUB_WRITABLE = ("/home", "/root", "/var", "/opt", "/run", "/mnt")
# The sandbox leaves these writable by default, relative to the home folder.
DEFAULT_WRITABLE = (".npm/_logs", ".claude/debug")

# Credential stores by the name that `reopen` takes. `~` is the home folder; $NAME counts when that variable is set.
CREDENTIAL_STORES = {
    "ssh": ("~/.ssh",),
    "gnupg": ("~/.gnupg", "$GNUPGHOME"),
    "aws": ("~/.aws", "$AWS_SHARED_CREDENTIALS_FILE"),
    "gcloud": ("~/.config/gcloud", "$CLOUDSDK_CONFIG", "$GOOGLE_APPLICATION_CREDENTIALS"),
    "azure": ("~/.azure", "$AZURE_CONFIG_DIR"),
    "oci": ("~/.oci",),
    "kube": ("~/.kube", "$KUBECONFIG"),
    "docker": ("~/.docker/config.json", "~/.config/containers/auth.json", "$DOCKER_CONFIG/config.json",
               "$XDG_RUNTIME_DIR/containers/auth.json"),
    "gh": ("~/.config/gh", "$XDG_CONFIG_HOME/gh", "$GH_CONFIG_DIR"),
    "glab": ("~/.config/glab-cli", "$XDG_CONFIG_HOME/glab-cli"),
    "netrc": ("~/.netrc", "$NETRC"),
    "npm": ("~/.npmrc", "$NPM_CONFIG_USERCONFIG"),
    "pypi": ("~/.pypirc",),
    "git": ("~/.git-credentials", "~/.config/git/credentials", "$XDG_CONFIG_HOME/git/credentials"),
    "cargo": ("~/.cargo/credentials.toml", "~/.cargo/credentials"),
    "terraform": ("~/.terraform.d/credentials.tfrc.json", "~/.terraformrc"),
    "vault": ("~/.vault-token",),
    "keyring": ("~/.local/share/keyrings", "~/.password-store", "~/Library/Keychains"),
    "claude": ("~/.claude.json", "~/.claude.json.backup", "~/.claude/.credentials.json", "~/.claude/backups",
               "~/.config/anthropic", "$CLAUDE_CONFIG_DIR/.claude.json", "$CLAUDE_CONFIG_DIR/.credentials.json",
               "$CLAUDE_CONFIG_DIR/backups"),
}  # fmt: skip
STORE_VARIABLES = [
    place[1:].partition("/")[0] for row in CREDENTIAL_STORES.values() for place in row if place[0] == "$"
]
# Inside a store, but not secret.
PUBLIC_SUFFIXES = ("/known_hosts", "/allowed_signers", ".pub")
# People export the model's key in these. One that holds it is hidden like a store.
START_UP_FILES = (".bashrc", ".bash_profile", ".profile", ".zshrc", ".zshenv", ".zprofile", ".config/fish/config.fish")
