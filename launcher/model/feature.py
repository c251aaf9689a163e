"""What a feature can add to a launch, step by step. `launcher.features.table` lists the features."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from launcher.model.access import Access
from launcher.model.facts import Host
from launcher.model.findings import Finding
from launcher.model.launch import Launch
from launcher.model.plan import Plan

Rule = Callable[[Launch], Iterator[Finding]]


class Feature(NamedTuple):
    # Before planning: the host, with the facts that only this feature needs.
    facts: Callable[[Launch], Host] = lambda launch: launch.host
    # Planning, which reads only those facts and `host.disk`.
    access: Callable[[Launch], Access] = lambda _: Access()
    configure: Callable[[Launch], Launch] = lambda launch: launch  # settings and arguments that open nothing
    rules: tuple[Rule, ...] = ()
    # After the gate: the host, with what takes a program or a port to learn. A new host is planned and checked again.
    prepare: Callable[[Plan], Host] = lambda plan: plan.launch.host
    # Starting, which changes no setting.
    files: Callable[[Plan], dict[str, str]] = lambda _: {}  # for the session's folder, by name
    prologue: Callable[[Plan], Iterable[str]] = lambda _: ()  # lines of shell, run in the sandbox before each command
    serve: Callable[[Plan], None] = lambda _: None  # in the session's one process: starts its threads, and returns
