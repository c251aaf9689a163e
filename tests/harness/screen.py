"""A pseudo-terminal, read as a person would see it."""

import html
import os
import re
import time

import pexpect
import pyte

PROMPT = r"─{20}.*\n[❯!]"
AGENT_VIEW = r"describe a task for a new session"
PATIENCE = int(os.environ.get("SBX_TEST_PATIENCE", 60))
LEFT = "\x1b[D"
# pyte takes these private sequences for text attributes.
UNKNOWN_TO_PYTE = re.compile(rb"\x1b\[[<>=?][0-9;]*[umnq]")


class Screen:
    def __init__(self, argv, world):
        self.world = world
        self.raw = b""
        self.echo_seconds = 3  # a key that has not shown by then is taken for dropped
        self._screen = pyte.Screen(160, 60)
        self._lines = [""] * 60
        self._stream = pyte.ByteStream(self._screen)
        self.child = pexpect.spawn(argv[0], argv[1:], dimensions=(60, 160))
        self.child.delaybeforesend = None

    @property
    def text(self):
        """pyte's own `display` measures every cell anew, which took more time than the programs under test."""
        while self._screen.dirty:
            cells = self._screen.buffer[row := self._screen.dirty.pop()]
            self._lines[row] = "".join([cells[column].data for column in range(max(cells, default=-1) + 1)]).rstrip()
        return "\n".join(filter(None, self._lines))

    def redraw(self):
        """Drop what an earlier program left on the screen. A change of size makes the present one draw again."""
        self._screen.erase_in_display(2)
        self.child.setwinsize(60, 159)
        self.at_prompt()

    def _read(self):
        try:
            data = self.child.read_nonblocking(1 << 16, 0.05)
        except pexpect.TIMEOUT:
            return
        except pexpect.EOF:
            time.sleep(0.05)
            return
        self.raw += data
        self._stream.feed(UNKNOWN_TO_PYTE.sub(b"", data))

    def until(self, condition, seconds=PATIENCE, required=True):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            self._read()
            if result := condition():
                return result
        assert not required, f"still waiting after {seconds} s; the screen shows:\n{self.text}"
        return None

    def wait(self, pattern, seconds=PATIENCE):
        return self.until(lambda: re.search(pattern, self.text), seconds)

    def pause(self, seconds):
        self.until(lambda: False, seconds, required=False)

    def send(self, keys):
        self.child.send(keys)

    def line(self, text):
        """Type a line at a shell."""
        self.send(text + "\r")

    def at_prompt(self, seconds=PATIENCE):
        self.wait(PROMPT, seconds)
        return self

    def clear_input(self):
        for key in ("\x05", "\x15"):  # to the end of the line, and delete back
            self.send(key)
            self.pause(0.1)

    def type(self, text, bang=False):
        """Claude Code drops keys while it starts up, so each step is checked on the screen."""
        typed = r"─\n" + ("!" if bang else "[❯!]") + r"\s" + re.escape(text[:40])
        late_bang = r"─\n!.*(\n[^─].*)*!\n─"  # one that was taken for dropped stays behind the cursor
        for _ in range(20):
            if bang and not re.search(r"─\n!", self.text):  # a session that is being restarted also drops the mode
                self.send("!")
                if not self.until(lambda: re.search(r"─\n!", self.text), self.echo_seconds, required=False):
                    self.clear_input()
                    continue
            self.send(text)
            is_shown = self.until(lambda: re.search(typed, self.text), self.echo_seconds, required=False)
            if is_shown and not re.search(late_bang, self.text):
                break
            self.clear_input()
        self.pause(0.15)
        self.send("\r")

    def output(self, marked, seconds=PATIENCE):
        def heard():
            if "Do you want to proceed" in self.text:
                self.pause(0.5)
                self.send("\r")
                self.pause(0.5)
            return next(filter(None, map(marked.search, self.world.stub.heard[-5:])), None)

        found = self.until(heard, seconds)
        self.until(lambda: "esc to interrupt" not in self.text)
        self.pause(0.3)
        return html.unescape(found[1]), int(found[2])

    def bang(self, script, seconds=PATIENCE):
        """Run a script at `!`. Returns its output, and fails if it does."""
        command, marked = self.world.script(script)
        self.type(command, bang=True)
        output, status = self.output(marked, seconds)
        assert status == 0, output
        return output

    def agent(self, script, seconds=PATIENCE):
        """Have the model run a script through its Bash tool."""
        command, marked = self.world.script(script)
        word = "please-" + os.urandom(4).hex()
        self.world.stub.calls[word] = command
        self.type(word)
        return self.output(marked, seconds)[0]

    def leave(self):
        self.type("/exit")
        return self.status()

    def status(self, seconds=PATIENCE):
        self.until(lambda: not self.child.isalive(), seconds)
        self.pause(0.1)
        assert b"Traceback" not in self.raw, self.text
        return self.child.exitstatus if self.child.signalstatus is None else 128 + self.child.signalstatus

    def close(self):
        self.child.ptyproc.delayafterclose = 0
        try:
            self.child.close(force=True)
        except pexpect.ExceptionPexpect:  # it allows a killed child 0.1 s, too little on a busy machine
            self.child.ptyproc.wait()
