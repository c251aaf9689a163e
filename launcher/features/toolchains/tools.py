"""What tools need from the home folder. Only the paths named here are shown, so a credential beside them is not."""

# A + is a space, and a * stands for part of a file's name. A file that holds a secret is not shown.
_TOOLS = {
    "nvm, fnm, volta": """.nvm .fnm .local/share/fnm .local/state/fnm_multishells Library/Application+Support/fnm
        Library/Caches/fnm_multishells .volta .nvmrc .node-version""",
    "mise, asdf": """.local/share/mise .local/state/mise/trusted-configs .config/mise/*.toml .config/mise/*.lock
        .config/mise/conf.d/*.toml .config/mise.toml .mise.toml .asdf .asdfrc .tool-versions""",
    "pyenv, uv, pipx, Poetry": """.pyenv .python-version .local/share/uv/python .local/share/uv/tools .config/uv/uv.toml
        .config/uv/.python-version Library/Application+Support/pipx Library/Application+Support/pypoetry/venv
        .local/pipx .local/share/pipx .local/lib Library/Python .virtualenvs .local/share/virtualenvs
        .local/share/pypoetry .cache/pypoetry/virtualenvs Library/Caches/pypoetry/virtualenvs""",
    "PDM, Hatch": """.local/share/pdm Library/Application+Support/pdm/python Library/Application+Support/pdm/venvs
        .local/share/hatch/env Library/Application+Support/hatch/env""",
    "conda, pixi": """.conda/envs .conda/pkgs .conda/environments.txt miniconda3 miniforge3 anaconda3
        micromamba .local/share/mamba .pixi/bin .pixi/envs""",
    "Rust": """.rustup .cargo/bin .cargo/registry .cargo/git .cargo/env .cargo/config .cargo/config.toml
        .rustfmt.toml .config/rustfmt Library/Application+Support/rustfmt""",
    "Java": """.sdkman .jdks .m2/repository .m2/wrapper .m2/toolchains.xml .mavenrc .gradle/caches .gradle/wrapper
        .gradle/jdks Library/Java""",
    "Ruby": ".rbenv .rvm .ruby-version .gem/ruby .local/share/gem/ruby",
    "Go": "go sdk .config/go/env Library/Application+Support/go/env",
    "bun, pnpm, Yarn, Deno": """.bun .local/share/pnpm .pnpm-store Library/pnpm .cache/node/corepack .yarn/berry/cache
        .yarn/releases .config/yarn/global .config/yarn/link .local/share/yarn/global .local/share/yarn/link .deno/bin""",
    ".NET": ".nuget/packages .dotnet/tools",
    "Playwright": ".cache/ms-playwright Library/Caches/ms-playwright",
    "Cypress, Hugging Face": ".cache/Cypress Library/Caches/Cypress .cache/huggingface/hub",
    "pre-commit": ".cache/pre-commit",
    "harmless settings": ".editorconfig .inputrc .terminfo .ripgreprc .config/ruff .ruff.toml",
    "Claude Code's skills and plugins": ".claude/skills .claude/plugins/cache .claude/plugins/marketplaces",
}
TOOLS = [path.replace("+", " ") for row in _TOOLS.values() for path in row.split()]
GIT_CONFIG = [".gitconfig", ".config/git/config"]
GIT_FILES = [".config/git/ignore", ".config/git/attributes"]
# The keys of git's configuration that name another file or folder.
GIT_KEYS = ("path", "excludesfile", "attributesfile", "template", "hookspath", "templatedir", "allowedsignersfile")
# In the config directory: the user's aliases and functions. Claude Code makes it as it starts.
SNAPSHOTS = "shell-snapshots"

# What a program in PREFIX/bin loads from PREFIX.
BESIDE_BIN = ("lib", "lib64", "libexec", "include", "share", "conf", "pyvenv.cfg")
