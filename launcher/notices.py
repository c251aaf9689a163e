"""What the user should hear at a launch although nothing is wrong. None of it waits for an answer."""

from launcher import plan, seen, terminal
from launcher.claude import schema
from launcher.findings import Finding
from launcher.plan import Plan

ALWAYS_SAID = ("mode-conflict", "repository-untrusted")


def _said_once(made: Plan, finding: Finding) -> object:
    """What tells this note from its next version, if it is one that is said once."""
    if finding.id == "route-cost":
        return ["route", made.route]
    if (finding.id, finding.key) == ("key-ignored", schema.DOMAINS):
        domains = plan.repository_domains(made.case.host.layers)
        return [finding.file, domains] if set(domains) - set(made.case.config.trust.domains) else None
    return None


def say(made: Plan) -> None:
    for finding in made.findings:
        subject = _said_once(made, finding)
        if first_time := subject and not seen.has(made.case.host, subject):
            seen.mark(made.case.host, subject)
        if first_time or finding.id in ALWAYS_SAID:
            terminal.say(f"{finding.message}. {finding.fix}")
