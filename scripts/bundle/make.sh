#!/bin/sh
# usage: make.sh FOLDER [PLATFORM...]
# Fills a new folder with all that an install needs, by default for every platform. The same commit gives the same bytes.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
out=${1:?name a new folder for the bundle}
[ ! -e "$out" ] || { echo "$out exists already; delete it, or name a new folder" >&2 && exit 2; }
shift
[ $# -gt 0 ] || set -- manylinux2014_x86_64 manylinux2014_aarch64 musllinux_1_2_x86_64 musllinux_1_2_aarch64 \
    macosx_11_0_x86_64 macosx_11_0_arm64
work=$(mktemp -d "${TMPDIR:-/tmp}/sbx-bundle.XXXXXX")
trap 'rm -rf "$work"' EXIT
umask 022

"${PYTHON:-python3}" -m venv "$work/venv"
pip() { "$work/venv/bin/pip" --quiet --disable-pip-version-check "$@" --require-hashes --only-binary :all:; }
pip install --requirement "$here/build.txt"
(cd "$here/../.." && "$work/venv/bin/hatchling" build --target wheel --directory "$work/bundle" >/dev/null)
# With the stable ABI, one wheel serves every Python from 3.10.
for platform; do
    pip download --requirement "$here/runtime.txt" --dest "$work/bundle" \
        --platform "$platform" --python-version 3.10 --abi abi3
done

wheel=$(echo "$work"/bundle/sbx_claude-*.whl)
version=$(basename "$wheel" | cut -d- -f2)
{
    cat "$here/runtime.txt"
    echo "sbx-claude==$version $("$work/venv/bin/pip" hash "$wheel" | tail -n 1)"
} >"$work/bundle/requirements.txt"

# The machine-wide guard, for an MDM to ship.
pip install --requirement "$work/bundle/requirements.txt" --find-links "$work/bundle"
"$work/venv/bin/sbx-claude" sbx export --guard --files "$work/bundle/guard" >/dev/null 2>"$work/said" ||
    { cat "$work/said" >&2 && exit 1; }

mkdir -p "$(dirname "$out")"
mv "$work/bundle" "$out"
echo "sbx-claude $version is in $out"
