"""The error boundary: every failure becomes one message and an exit status here."""

import os

from launcher.base import terminal
from launcher.base.errors import Ended, Failure, Unavailable


def _dispatch(args: list[str]) -> int:
    """Each branch imports only what it needs: a launch, a new shell and a Tab all wait for this."""
    if args[:2] == ["sbx", "init"] and len(args) == 3:
        from launcher import shell

        if args[2] in shell.COMPLETIONS:
            return shell.init(args[2])
    # An alias may put --profile first.
    skip = 2 if args[:1] == ["--profile"] else 1 if args and args[0].startswith("--profile=") else 0
    if args[skip : skip + 2] == ["sbx", "complete"]:  # for the scripts in completions/, not for people
        from launcher.cli import complete

        return complete.run(args[skip + 2 :])
    if args[skip : skip + 1] == ["sbx"]:
        from launcher.claude import arguments
        from launcher.cli import commands

        return commands.run(args[skip + 1 :], arguments.take_profile(args[:skip])[0])
    from launcher.claude import arguments
    from launcher.cli import launch

    return launch.launch(*arguments.take_profile(args))


def _complain(message: str, status: int) -> int:
    terminal.say(message)
    return status


def main(args: list[str]) -> int:
    try:
        return _dispatch(args)
    except Failure as failure:
        return _complain(str(failure), failure.status)
    except Ended as ended:
        return ended.status
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python complains again as it exits
        return 141
    except OSError as error:
        return _complain(f"{error.filename}: {error.strerror}" if error.filename else str(error), Unavailable.status)
