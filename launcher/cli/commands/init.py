"""`sbx init`. `main` takes a short cut to the same function when the arguments are right."""

from argparse import Namespace

from launcher import shell
from launcher.cli.commands import Parser


def configure(parser: Parser) -> None:
    parser.add_argument("shell", choices=list(shell.COMPLETIONS))


def run(options: Namespace) -> int:
    return shell.init(options.shell)
