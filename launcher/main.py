"""The error boundary: every failure becomes one message and an exit status here."""

import os

from launcher import arguments, terminal
from launcher.errors import Ended, Failure, Unavailable


def _dispatch(args: list[str]) -> int:
    # An alias may put --profile first.
    skip = 2 if args[:1] == ["--profile"] else 1 if args and args[0].startswith("--profile=") else 0
    if args[skip : skip + 1] == ["sbx"]:
        from launcher import commands

        return commands.run(args[skip + 1 :], arguments.take_profile(args[:skip])[0])
    from launcher.launch import launch

    return launch(*arguments.take_profile(args))


def main(args: list[str]) -> int:
    try:
        return _dispatch(args)
    except Failure as failure:
        terminal.say(str(failure))
        return failure.status
    except Ended as ended:
        return ended.status
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python complains again as it exits
        return 141
    except OSError as error:
        terminal.say(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        return Unavailable.status
