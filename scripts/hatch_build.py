"""Ship the built-in profiles parsed, by their text. A launch that reads no other TOML then need not import a parser."""

import json
import tempfile
from pathlib import Path

import tomli
from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class ParsedProfiles(BuildHookInterface):
    def initialize(self, version, build_data):
        texts = [path.read_text() for path in sorted(Path(self.root, "profiles").glob("*.toml"))]
        self._folder = tempfile.TemporaryDirectory()
        parsed = Path(self._folder.name, "parsed.json")
        parsed.write_text(json.dumps({text: tomli.loads(text) for text in texts}))
        if version != "editable":
            build_data["force_include"][str(parsed)] = "launcher/_data/parsed.json"

    def finalize(self, version, build_data, artifact_path):
        self._folder.cleanup()
