"""Read a Seatbelt profile, and say what it allows. No Mac has checked this reading.

It follows the profile language as sandbox-runtime's source describes it: the last rule that matches wins, a rule for
one operation beats a rule for its whole family (`file-write*`), and `default` comes last. A filter or form that it
does not know is an error, never a guess.
"""

import json
import os
import re
import shlex
import shutil
from typing import NamedTuple

from tests.harness import tools

RUNTIME = ("@anthropic-ai/sandbox-runtime", "0.0.84")
TOKEN = re.compile(r';[^\n]*|#"[^"]*"|"(?:[^"\\]|\\.)*"|[()]|[^\s()"]+')
# Filters on a fact of the request that is no path. `allows` takes each by this name, with `_` for `-`.
FACTS = """vnode-type target global-name sysctl-name socket-domain socket-protocol signal-number ioctl-command
    iokit-registry-entry-class iokit-user-client-class extension""".split()


class Rule(NamedTuple):
    allows: bool
    operations: list[str]
    filters: list  # any of them; none matches everything


def _parse(text):
    stack = [[]]
    for token in TOKEN.findall(text):
        if token == "(":
            stack.append([])
        elif token == ")":
            form = stack.pop()
            stack[-1].append(form)
        elif token.startswith('#"'):
            stack[-1].append(token[2:-1])
        elif token.startswith('"'):
            stack[-1].append(json.loads(token, strict=False))
        elif not token.startswith(";"):
            stack[-1].append(token)
    (forms,) = stack
    return forms


def _rules(forms):
    for head, *rest in forms:
        if head in ("allow", "deny"):
            filters = [part for part in rest if isinstance(part, list) and part[0] != "with"]
            yield Rule(head == "allow", [part for part in rest if isinstance(part, str)], filters)
        elif head == "if":  # a test for what the system defines: take the newest
            yield from _rules(rest[1:2])
        elif head == "with-filter":
            for rule in _rules(rest[1:]):
                inner = [["require-any", *rule.filters]] if rule.filters else []
                yield rule._replace(filters=[["require-all", rest[0], *inner]])
        else:
            assert head == "version", f"unknown form: {head}"


def _closeness(named, operation):
    """How nearly a rule's operation names this one; 0 if it does not."""
    if named == operation:
        return 1000
    if named.endswith("*") and operation.startswith(named[:-1]):
        return len(named)
    return int(named == "default")


def _is_address(pattern, address):
    host, _, port = pattern.rpartition(":")
    return host in ("*", address.rpartition(":")[0]) and port in ("*", address.rpartition(":")[2])


class Profile:
    def __init__(self, text, parameters=None):
        self.text, self.parameters = text, parameters or {}
        self.rules = list(_rules(_parse(text)))

    @classmethod
    def of_command(cls, argv):
        """From a command line with `sandbox-exec [-D NAME=VALUE]... -p TEXT` in it."""
        words = argv[[os.path.basename(word) for word in argv].index("sandbox-exec") + 1 :]
        end = words.index("-p")
        return cls(words[end + 1], dict(word.split("=", 1) for word in words[1:end:2]))

    def _matches(self, condition, facts):
        name, *given = condition
        if name in ("require-all", "require-any", "require-not"):
            held = [self._matches(part, facts) for part in given]
            return {"require-all": all(held), "require-any": any(held), "require-not": not any(held)}[name]
        if name in ("remote", "local") and given[0] == "unix-socket":
            return "path" in facts and all(self._matches(part, facts) for part in given[1:])
        if name in ("remote", "local"):
            return "address" in facts and _is_address([*given, "*:*"][1], facts["address"])
        values = [self.parameters[value[1]] if isinstance(value, list) else value for value in given]
        if name.removesuffix("-prefix") in FACTS:
            fact = facts.get(name.removesuffix("-prefix").replace("-", "_"))
            return fact is not None and (fact.startswith(tuple(values)) if name.endswith("-prefix") else fact in values)
        test = {
            "literal": str.__eq__,
            "path-literal": str.__eq__,
            "subpath": lambda folder, path: f"{path}/".startswith(folder.rstrip("/") + "/"),
            "regex": re.search,
            "path-regex": re.search,
        }[name]
        return "path" in facts and any(test(value, facts["path"]) for value in values)

    def allows(self, operation, path=None, **facts):
        """`path` is a real one. `address` is `HOST:PORT`, with `localhost` for loopback."""
        if path is not None:
            facts = {"path": path, "vnode_type": "REGULAR-FILE", **facts}
        matching = [
            (closeness, order, rule.allows)
            for order, rule in enumerate(self.rules)
            if (closeness := max(_closeness(named, operation) for named in rule.operations))
            and (not rule.filters or any(self._matches(condition, facts) for condition in rule.filters))
        ]
        return max(matching)[2]

    def can_read(self, path):
        return self.allows("file-read-data", path)

    def can_write(self, path):
        """Whether it can change the file's content."""
        return self.allows("file-write-data", path)

    def can_create(self, path):
        return self.allows("file-write-create", path)

    def can_move(self, folder):
        """Whether it can rename or remove the folder."""
        return self.allows("file-write-unlink", folder, vnode_type="DIRECTORY")

    def can_connect(self, target):
        """To `HOST:PORT`, or to the path of a Unix socket."""
        if target.startswith("/"):
            return self.allows("network-outbound", target, vnode_type="SOCKET")
        return self.allows("network-outbound", address=target)

    def can_listen(self, address):
        return self.allows("network-bind", address=address) and self.allows("network-inbound", address=address)


def vendors(cwd, **parameters):
    """The profile that sandbox-runtime renders in `cwd`, for these parameters of `wrapCommandWithSandboxMacOS`."""
    module = tools.npm_package(*RUNTIME) / "node_modules" / RUNTIME[0] / "dist/sandbox/macos-sandbox-utils.js"
    script = """const { wrapCommandWithSandboxMacOS: wrap } = await import(process.argv[1]);
        process.cwd = () => process.argv[2];
        console.log(wrap(JSON.parse(process.argv[3])));"""
    given = json.dumps({"command": "true", "needsNetworkRestriction": True, **parameters})
    line = tools.run(shutil.which("node"), "--input-type=module", "-e", script, module, cwd, given)
    return Profile.of_command(shlex.split(line))
