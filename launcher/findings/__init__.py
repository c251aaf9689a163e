"""Findings, and the verdict that they add up to. Each rule is one small function; docs/findings.md lists the ids."""

from collections.abc import Callable, Iterable, Iterator

from launcher.case import Case
from launcher.files import Table
from launcher.lean_typing import NamedTuple
from launcher.settings import Layer

SEVERITIES = ("note", "partial", "unknown", "uncontained")
VERDICTS = ("contained", "partial", "unknown", "uncontained")
REACH = {
    "files": "change files outside the project",
    "credentials": "read credential stores",
    "key": "see the model's API key",
    "network": "use the network around the domain filter",
}
EVERYTHING = tuple(REACH)


class Finding(NamedTuple):
    id: str
    severity: str
    message: str
    fix: str
    file: str = ""
    key: str = ""
    opens: tuple[str, ...] = ()  # keys of REACH
    declared: bool = False  # by the profile or the policy, on purpose
    by_root: bool = False

    def at(self, layer: Layer | None, key: str) -> "Finding":
        if layer is None:
            return self._replace(key=key)
        declared = layer.scope in ("profile", "policy")
        return self._replace(file=layer.file, key=key, declared=declared, by_root=layer.by_root)

    @property
    def source(self) -> str:
        return ": ".join(part for part in (self.file, self.key) if part)

    def as_json(self) -> Table:
        fields = {"id": self.id, "severity": self.severity, "message": self.message, "fix": self.fix}
        return {**fields, "source": {"file": self.file or None, "key": self.key or None}}


Rule = Callable[[Case], Iterator[Finding]]


def apply(rules: Iterable[Rule], case: Case) -> list[Finding]:
    return [finding for rule in rules for finding in rule(case)]


def ordered(findings: Iterable[Finding]) -> list[Finding]:
    """Worst first, each once. That `direct` leaves `!` open comes after whatever ruled out the other routes."""
    return sorted(dict.fromkeys(findings), key=lambda f: (-SEVERITIES.index(f.severity), f.id == "bang-unsandboxed"))


def verdict(findings: Iterable[Finding]) -> str:
    return VERDICTS[max((SEVERITIES.index(finding.severity) for finding in findings), default=0)]


def exits(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity != "note"]


def opened(findings: Iterable[Finding]) -> list[str]:
    """The keys of REACH that these findings leave open."""
    found = {part for finding in exits(findings) for part in (finding.opens or EVERYTHING)}
    return [part for part in REACH if part in found]
