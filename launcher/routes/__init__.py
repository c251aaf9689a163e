"""The routes. Each module has a `ROUTE`; this interface is all that the planner and the launch know of it."""

from collections.abc import Callable, Iterator
from importlib import import_module

from launcher.case import Case
from launcher.files import Table
from launcher.findings import Finding
from launcher.lean_typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from launcher.plan import Plan


class Setup(NamedTuple):
    """What a route adds to a launch."""

    settings: Table
    findings: tuple[Finding, ...] = ()
    links: tuple[tuple[str, str], ...] = ()  # links that the sandbox loses, with their targets
    flags: tuple[str, ...] = ()


class Route(NamedTuple):
    name: str
    costs: str
    set_up: Callable[[Case], Setup]
    judge: Callable[[Case], Iterator[Finding]]  # sees the case with the set-up in it
    start: Callable[["Plan"], int]


def get(name: str) -> Route:
    route: Route = import_module(f"launcher.routes.{name}").ROUTE
    return route
