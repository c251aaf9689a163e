"""Whether a helper can run code that a command could have edited. A launch and the running wrapper both ask here."""

from __future__ import annotations

import os

from . import within

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping

# These load code or plug-ins from the working folder.
TOOLS = frozenset(
    """npm npx pnpm pnpx yarn bun bunx deno corepack tsx ts-node tsc vite vitest jest mocha playwright cypress eslint
    prettier biome stylelint markdownlint commitlint lint-staged turbo nx gulp grunt webpack next ng uv uvx pip pip3
    pipx pipenv poetry pdm hatch rye pixi conda tox nox pytest mypy pyright pylint flake8 black isort ruff invoke make
    gmake cmake ninja meson just task mage bazel buck2 cargo rustc rustfmt go golangci-lint mvn gradle sbt lein clojure
    java dotnet swift xcodebuild dart flutter bundle rake rails rspec rubocop composer phpunit phpstan php-cs-fixer mix
    stack cabal zig nix nix-shell devbox direnv mise pre-commit prek lefthook husky terraform tofu pulumi
    ansible-playbook docker docker-compose podman vagrant Rscript""".split()
)
SHELLS = frozenset("sh bash zsh dash ksh fish".split())
INTERPRETERS = SHELLS | frozenset("python node ruby perl php lua pwsh source .".split())
# These run one of their arguments.
RUNNERS = frozenset(
    """! if then elif else do while until time exec eval command builtin env nice nohup setsid timeout stdbuf xargs
    find parallel flock sudo caffeinate watch trap""".split()
)
# A word with a slash or a dot in it is no path to these.
TALKERS = frozenset(
    """echo printf notify-send osascript terminal-notifier say logger jq sed awk grep tr cut date basename dirname
    [ [[ test case local export read return exit""".split()
)
# These fire hooks, or look into a nested repository and obey the config that a command has planted there.
GIT_VERBS = frozenset(
    """commit push pull fetch merge rebase checkout switch am cherry-pick revert status diff diff-index diff-files
    describe add stash reset restore ls-files submodule""".split()
)
SCRIPT_ENDINGS = (".sh", ".bash", ".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".php", ".jar")
NAMES = ("CLAUDE_PROJECT_DIR", "CLAUDE_PLUGIN_DATA", "$PWD/", "${PWD}/", "$(pwd)/")
LOADERS = "BASH_ENV ENV NODE_OPTIONS NODE_PATH PYTHONPATH PYTHONHOME PYTHONSTARTUP RUBYOPT RUBYLIB PERL5LIB".split()
SYSTEM = ("/bin", "/dev", "/lib", "/proc", "/sbin", "/usr/bin", "/usr/lib", "/usr/sbin", "/usr/share", "/System")
MAX_DEPTH, MAX_BYTES = 3, 1 << 17


def commands(line: str) -> Iterator[list[str]]:
    """The simple commands of a line of shell, those in substitutions too. `>` stands before a redirection's target."""
    words: list[str] = []
    word, quote, escaped = "", "", False
    for at, char in enumerate(line + "\n"):
        if escaped or (char == "\\" and quote != "'"):
            word, escaped = word + char * escaped, not escaped
        elif quote and char != "\n":
            if quote == '"' and (char == "`" or line.startswith("$(", at)):
                inner = line[at + 1 :].lstrip("(").partition("`" if char == "`" else ")")[0]
                yield from commands(inner) if char != "`" or line.count("`", 0, at) % 2 == 0 else ()
            word, quote = (word, "") if char == quote else (word + char, quote)
        elif char in "'\"":
            quote = char
        elif char in " \t<>;|&()`\n" or (char == "#" and not word):
            words += [word] * bool(word) + [">"] * (char == ">")
            word = ""
            if char not in " \t<>" and words:
                yield words
                words = []
            if char == "#":
                return
        else:
            word += char


class Search:
    """For one helper. `editable` are the folders in which commands write."""

    def __init__(self, env: Mapping[str, str], cwd: str, editable: list[str]) -> None:
        self._env, self._cwd, self._editable = dict(env), cwd, editable
        self._read: set[str] = set()
        self.scripts: list[str] = []  # those that the helper's own command line starts

    def expanded(self, word: str) -> str:
        head, *parts = (self._env.get("HOME", "~") + word[1:] if word.startswith("~/") else word).split("$")
        for part in parts:
            if part.startswith("{"):
                inside, _, rest = part[1:].partition("}")
                name, has_default, default = inside.partition(":-")
            else:
                size = next((at for at, char in enumerate(part) if not (char.isalnum() or char == "_")), len(part))
                name, rest, has_default, default = part[:size], part[size:], "", ""
            head += self._env.get(name, default if has_default else f"${name}") + rest
        return head

    def is_editable(self, path: str) -> bool:
        return not os.path.isabs(path) or any(within(each, self._editable) for each in (path, os.path.realpath(path)))

    def tie(self, command: str) -> str:
        """What ties it to the project; empty if nothing can be seen to."""
        found = [*self._in_shell(command, 0)]  # to the end, for `scripts`
        for name in LOADERS:
            value = self._env.get(name, "")
            parts = value.replace("=", " ").replace(os.pathsep, " ").split()
            found += [name for part in parts if (part[0] == "." or "/" in part) and self.is_editable(part)]
        return next(iter(found), "")

    def _in_shell(self, text: str, depth: int) -> Iterator[str]:
        for line in text.replace("\\\n", " ").splitlines():
            if not line.lstrip().startswith("#"):
                yield from (name for name in NAMES if name in line)
                for words in commands(line):
                    yield from self._in_command(words, depth)

    def _in_command(self, words: list[str], depth: int) -> Iterator[str]:
        while words and (words[0] in "{}" or (words[0].partition("=")[0].isidentifier() and "=" in words[0])):
            name, _, value = words[0].partition("=")
            self._env[name], words = self.expanded(value), words[1:]
        if not words or words[0].isdigit():
            return
        program, *args = words = [self.expanded(word) for word in words]
        name = os.path.basename(program).rstrip("0123456789.") or program
        if name in RUNNERS:  # any later word may be the command, or a line of shell
            for at, word in enumerate(args):
                yield from self._in_shell(word, depth) if " " in word else self._as_program(word, args[at + 1 :], depth)
        elif not program.startswith("-"):
            yield from self._as_program(program, args, depth)
            yield from [program] if program.startswith("$") and "/" in program else ()
        for before, word in zip(words, args, strict=False):
            path = word.rpartition("=")[2] if word.startswith("-") else word
            if os.path.isabs(path):
                yield from [path] if not within(path, SYSTEM) and self.is_editable(path) else ()
            elif before == ">" or (name not in TALKERS | RUNNERS and self._is_relative_path(path)):
                yield from [path] if path[:1] not in "$>" else ()

    def _is_relative_path(self, word: str) -> bool:
        if " " in word or ":" in word or word[:1] in "@-":
            return False
        return word.startswith(("./", "../")) or word.endswith(SCRIPT_ENDINGS) or os.path.lexists(f"{self._cwd}/{word}")

    def _as_program(self, program: str, args: list[str], depth: int) -> Iterator[str]:
        base = os.path.basename(program)
        name, script = base.rstrip("0123456789.") or base, next((arg for arg in args if arg[:1] != "-"), "")
        if base in TOOLS or (base == "git" and not GIT_VERBS.isdisjoint(args)):
            yield base
        if "/" in program:
            yield from self._in_file(program, depth) if not program.startswith(("$", "{")) else ()
        else:
            places = (os.path.join(folder, program) for folder in self._env.get("PATH", "").split(os.pathsep))
            yield from self._in_file(next(filter(os.path.isfile, places), "/dev/null"), depth)
        if name not in INTERPRETERS:
            return
        flags = "".join(arg for arg in args[: args.index(script) if script else None] if not arg.startswith("--"))
        if name in SHELLS and "c" in flags:
            yield from self._in_shell(script, depth)
        elif name not in SHELLS and (not script or script == ">" or not set(flags).isdisjoint("cempr")):
            yield f"{base} {flags}".strip()  # it imports from the working folder
        elif script:
            yield from [script] if script.startswith("$") and depth == 0 else self._in_file(script, depth)

    def _in_file(self, path: str, depth: int) -> Iterator[str]:
        if path.startswith("$") or path in self._read or within(path, SYSTEM):
            return
        self._read.add(path)
        self.scripts += [path] * (depth == 0)
        if self.is_editable(path):
            yield path
        elif depth < MAX_DEPTH and os.path.isfile(path) and os.access(path, os.R_OK):
            with open(path, "rb") as file:
                head = file.read(512)
                text = "" if b"\0" in head else os.fsdecode(head + file.read(MAX_BYTES)).replace("\0", "")
            first = text.partition("\n")[0].replace("/", " ").split() if text.startswith("#!") else []
            yield from self._in_command([*text[2:].partition("\n")[0].split(), "/dev/null"], depth + 1) if first else ()
            if not SHELLS.isdisjoint(first) or (not first and not path.endswith(SCRIPT_ENDINGS[2:])):
                yield from self._in_shell(text, depth + 1)
            else:
                yield from self._in_source(text)

    def _in_source(self, text: str) -> Iterator[str]:
        """Of a program that is not in shell, only the strings can be read."""
        yield from (name for name in (*NAMES[:2], *self._editable[:1]) if name in text)
        if any(call in text for call in ("subprocess", "system", "spawn", "exec", "popen", "`")):
            starts = (part.partition(" ")[0] for part in text.replace("'", '"').replace("`", '"').split('"'))
            yield from (word for word in starts if word in TOOLS or (word.startswith("./") and word.endswith(".sh")))


def is_named(command: str, server: str, names: list[str]) -> bool:
    """Whether `online` or `trusted` lists it: by a server's name, or by a path or a program in a hook's command."""
    if server or not names:
        return server in names
    found = [words for line in command.splitlines() for words in commands(line)]
    named = [
        word
        for words in found
        for word in words
        if word == words[0] or words[0] in RUNNERS or "/" in word or "." in word
    ]
    return any(f"/{word}".endswith("/" + name.removeprefix("./").lstrip("/")) for word in named for name in names)


def name_of(command: str) -> str:
    """What `sbx allow helper` would take for it."""
    words = [word for line in command.splitlines() for each in commands(line) for word in each if "=" not in word]
    script = next((word for word in words if word.endswith(SCRIPT_ENDINGS) and " " not in word), None)
    name = script or next((word for word in words if word in TOOLS), None) or next(iter(words), command)
    return name.partition("/")[2] if name.startswith("$") and "/" in name else name.removeprefix("./")
