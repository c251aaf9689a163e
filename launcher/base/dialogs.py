"""Questions at the terminal. prompt_toolkit is slow to import, so this module is imported only to ask one."""

import os
import termios
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from prompt_toolkit import Application, print_formatted_text
from prompt_toolkit.application import create_app_session
from prompt_toolkit.formatted_text import FormattedText, StyleAndTextTuples
from prompt_toolkit.input import create_input
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.layout import FormattedTextControl, HSplit, Layout, Window
from prompt_toolkit.output.vt100 import Vt100_Output

from launcher.base import terminal
from launcher.base.terminal import printable

T = TypeVar("T")
CANCEL = ("c-c", "c-d", "escape")


@contextmanager
def _session() -> Iterator[None]:
    """Talk to the terminal itself: standard output is not ours, and standard input may be a pipe."""
    found = terminal.descriptors(piped_input=True)
    if found is None:
        raise EOFError
    with open(found[0], closefd=False) as keys, open(found[1], "w", errors="replace", closefd=False) as screen:
        termios.tcflush(keys, termios.TCIFLUSH)  # keys typed ahead are not an answer
        output = Vt100_Output.from_pty(screen, term=os.environ.get("TERM"))
        output.enable_cpr = False
        with create_app_session(create_input(keys), output):
            yield


def _run(windows: list[Window], keys: KeyBindings, cancelled: T, above: StyleAndTextTuples | None = None) -> T:
    for key in CANCEL:
        keys.add(key)(lambda event: event.app.exit(result=cancelled))
    try:
        with _session():
            if above:
                print_formatted_text(FormattedText(above), end="")
            app: Application[T] = Application(Layout(HSplit(windows)), key_bindings=keys, erase_when_done=not above)
            return app.run()
    except (EOFError, KeyboardInterrupt, OSError, termios.error):
        return cancelled


def ask(lines: Sequence[str], options: dict[str, str], enter: str, escape: str) -> str:
    """One key decides. `enter` is what Enter means; `escape` what Esc, Ctrl-C and the end of input mean."""
    keys = KeyBindings()

    def answer(choice: str) -> Callable[[KeyPressEvent], None]:
        return lambda event: None if event.app.is_done else event.app.exit(result=choice)

    for key in options:
        keys.add(key)(answer(key))
        keys.add(key.upper())(answer(key))
    keys.add("enter")(answer(enter))
    above: StyleAndTextTuples = [("bold fg:ansiyellow", f"sbx-claude: {printable(lines[0])}\n")]
    above += [("", printable(line) + "\n") for line in lines[1:]]
    menu: StyleAndTextTuples = []
    for key, meaning in options.items():
        menu += [("bold", f"  [{key}] "), ("", printable(meaning) + (" (Enter)" if key == enter else "") + "\n")]
    window = Window(FormattedTextControl(menu, show_cursor=False), wrap_lines=True, dont_extend_height=True)
    return _run([window], keys, escape, above)


def confirm(lines: Sequence[str]) -> bool:
    return ask(lines, {"y": "yes", "n": "no"}, enter="n", escape="n") == "y"


def pick(
    title: str, labels: Sequence[str], preview: Callable[[int], list[str]] | None = None, start: int = 0
) -> int | None:
    """The index of the chosen label."""
    keys, at = KeyBindings(), [start]

    def move(step: int) -> Callable[[KeyPressEvent], None]:
        return lambda _: at.__setitem__(0, (at[0] + step) % len(labels))

    for key, step in {"up": -1, "k": -1, "down": 1, "j": 1}.items():
        keys.add(key)(move(step))
    keys.add("enter")(lambda event: event.app.exit(result=at[0]))

    def rows() -> StyleAndTextTuples:
        shown: StyleAndTextTuples = []
        for index, label in enumerate(labels):
            chosen = index == at[0]
            shown += [("[SetCursorPosition]", "")] * chosen
            shown.append(("reverse" if chosen else "", f"{'>' if chosen else ' '} {printable(label)}\n"))
        return shown

    def below() -> str:
        return "\n".join(map(printable, ["", *preview(at[0])])) if preview else ""

    heading = Window(FormattedTextControl([("bold", f"{title}  (↑↓ move, Enter chooses, Esc cancels)")]), height=1)
    listing = Window(FormattedTextControl(rows, focusable=True, show_cursor=False), height=min(len(labels), 10))
    nothing: int | None = None
    return _run(
        [heading, listing, Window(FormattedTextControl(below), wrap_lines=True, dont_extend_height=True)], keys, nothing
    )


def pick_many(title: str, labels: Sequence[str]) -> list[int]:
    """The indexes of the ticked labels. None is ticked to begin with."""
    keys, at, ticked = KeyBindings(), [0], set[int]()

    def move(step: int) -> Callable[[KeyPressEvent], None]:
        return lambda _: at.__setitem__(0, (at[0] + step) % len(labels))

    for key, step in {"up": -1, "k": -1, "down": 1, "j": 1}.items():
        keys.add(key)(move(step))
    keys.add(" ")(lambda _: ticked.symmetric_difference_update(at))
    keys.add("enter")(lambda event: event.app.exit(result=sorted(ticked)))

    def rows() -> StyleAndTextTuples:
        shown: StyleAndTextTuples = []
        for index, label in enumerate(labels):
            shown += [("[SetCursorPosition]", "")] * (index == at[0])
            shown.append(("reverse" * (index == at[0]), f"[{'x' if index in ticked else ' '}] {printable(label)}\n"))
        return shown

    heading = FormattedTextControl([("bold", f"{title}\n(↑↓ move, Space ticks, Enter confirms, Esc cancels)")])
    listing = Window(FormattedTextControl(rows, focusable=True, show_cursor=False), height=min(len(labels), 10))
    return _run([Window(heading, wrap_lines=True, dont_extend_height=True), listing], keys, list[int]())
