"""Which helpers a launch encloses."""

from launcher.base.files import Table
from launcher.base.secrets import masked
from launcher.claude.settings import MANAGED
from launcher.features import prefix
from launcher.features.helpers.enclosure import ties
from launcher.model.helper import Helper
from launcher.model.launch import Launch


def obstacle(launch: Launch) -> str:
    """Why this launch can enclose nothing."""
    host = launch.host
    reasons = {
        'helpers.enclose is "none"': launch.config.profile.helpers.get("enclose") == "none",
        "a guest has no enclosure for helpers": host.is_guest,
        "the enclosure does not work on this machine": not host.can_enclose or host.sandbox.state != "ok",
    }
    return next((reason for reason, holds in reasons.items() if holds), prefix.obstacle(launch))


def is_wrapped(launch: Launch) -> bool:
    return prefix.is_in_force(launch) and not obstacle(launch)


def is_named(helper: Helper, names: list[str]) -> bool:
    return ties.is_named(helper.command, helper.server, names)


def is_listed(launch: Launch, helper: Helper, key: str) -> bool:
    return is_named(helper, launch.config.profile.helpers.get(key, []))


def active(launch: Launch) -> list[Helper]:
    """Less those that `disableAllHooks` stops. It does not stop the administrator's."""
    off, by = launch.settings.winner("disableAllHooks")
    managed = {layer.file for layer in launch.settings.layers if layer.scope in MANAGED}
    stopped = ("hook", "status-line") if off is True and by else ()
    return [each for each in launch.host.helpers if each.kind not in stopped or each.file in managed]


def is_enclosed(launch: Launch, helper: Helper) -> bool:
    wanted = helper.tie or launch.config.profile.helpers.get("enclose") == "all"
    return bool(wanted and helper.wrapped and is_wrapped(launch) and not is_listed(launch, helper, "trusted"))


def any_enclosed(launch: Launch) -> bool:
    return any(is_enclosed(launch, helper) for helper in active(launch))


def open_ones(launch: Launch) -> list[Helper]:
    """Those that can run the project's code, and are not fully enclosed."""
    tied = (helper for helper in active(launch) if helper.tie)
    return [each for each in tied if not is_enclosed(launch, each) or is_listed(launch, each, "online")]


def report(launch: Launch) -> list[Table]:
    """The `helpers` of `explain --json`."""
    return [
        {
            "kind": each.kind,
            "name": masked(each.name),
            "source": {"file": each.file or None, "key": each.key},
            "placement": "enclosed" if is_enclosed(launch, each) else "free",
            "enclosed": is_enclosed(launch, each),
            "tie": masked(each.tie) or None,
        }
        for each in active(launch)
    ]


def report_lines(launch: Launch) -> list[str]:
    """The same, for people."""
    lines = []
    for each in report(launch):
        how = "OPEN" if each["placement"] == "free" and each["tie"] else each["placement"]
        why = f"runs the project's code through {each['tie']}" if each["tie"] else "no tie to the project is seen"
        where = launch.short(each["source"]["file"] or "the environment")
        lines.append(f"  {how:<9}{each['kind']} {each['name']}, in {where}: {why}")
    return lines
