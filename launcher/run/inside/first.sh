# shellcheck shell=sh
# Makes the folder of a session, before its first command. After the first two arguments come names and texts of files.
here=$1 top=$2 cache=${XDG_CACHE_HOME:-$HOME/.cache}
shift 2
mkdir -p "${here%/*}" && draft=$(mktemp -d "$here.XXXXXX") && mkdir -p "$draft/uv" "$draft/job/tmp" || exit
while [ $# -gt 0 ]; do printf %s "$2" >"$draft/$1" || exit; shift 2; done
. "$draft/shared.sh"

command -v git >/dev/null && chmod +x "$draft/git.sh" && ln -s git.sh "$draft/git"
mv "$draft" "$here"
