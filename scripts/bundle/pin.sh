#!/bin/sh
# Pins the newest releases that pyproject.toml allows. Run it after a change of dependencies; it needs uv.
set -eu
cd "$(dirname "$0")"
pin() { uv --quiet pip compile --universal --python-version 3.10 --generate-hashes --no-header --no-annotate "$@"; }
pin ../../pyproject.toml >runtime.txt
printf 'hatchling\ntomli\n' | pin - >build.txt
