"""`sbx version`: the launcher's own, since --version is Claude Code's. It works when nothing else loads."""

from argparse import Namespace

from launcher.base import terminal
from launcher.cli import report_header
from launcher.cli.commands import Parser, print_json


def configure(parser: Parser) -> None:
    parser.add_json()


def run(options: Namespace) -> int:
    if options.json:
        print_json(report_header.header(None))
    else:
        terminal.show(f"sbx-claude {report_header.launcher_version()}")
    return 0
