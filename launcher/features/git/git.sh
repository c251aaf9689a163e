#!/bin/sh
# git inside the sandbox, where .git/config and some paths in the project are read-only, and placeholders lie about.
here=${0%/*}
. "$here/shared.sh"
[ "${GIT_EXEC_PATH-}" != "$here" ] || unset GIT_EXEC_PATH
set -f
count=0 options= newline="
"
with() { for option; do count=$((count + 1)); eval "option$count=\$option"; options="$options \"\$option$count\""; done; }
run() { eval "git $options \"\$@\""; }
become() { eval "exec git $options \"\$@\""; }
say() { printf "sbx-claude: %s\n" "$@" >&2; }
refuse() { say "$1" "Nothing was changed. Run this in another terminal."; exit 1; }

# The git commands that this one starts come back to this script.
delegate() {
    PATH=$PATH:$(git --exec-path)
    export GIT_EXEC_PATH="$here"
    become "$@"
}

# A placeholder is a mount in the work tree that stands for no file.
ignore_placeholders() {
    patterns=
    for path in $(cut -d" " -f5 /proc/self/mountinfo 2>/dev/null); do
        case $path in *\\*) path=$(printf %b "$(printf %s "$path" | sed "s/\\\\/&0/g")") ;; esac
        case $path in "$top"/.git/*) continue ;; "$top"/*) ;; *) continue ;; esac
        if [ -d "$path" ]; then
            set +f; set -- "$path"/* "$path"/.[!.]*; set -f
            [ -e "$1" ] || [ -e "$2" ] && continue
        elif [ -s "$path" ]; then
            continue
        fi
        path=${path#"$top"}
        case $path in *[!A-Za-z0-9./_-]*) path=$(printf %s "$path" | sed "s/[][*?\\ ]/\\&/g") ;; esac
        patterns=$patterns$path$newline
    done
    [ -n "$patterns" ] && ignored=$(mktemp) || return
    trap "rm -f \"\$ignored\"" EXIT
    own=$(run config --path core.excludesFile) || own=${XDG_CONFIG_HOME:-$HOME/.config}/git/ignore
    { [ ! -r "$own" ] || cat "$own"; printf "\n%s" "$patterns"; } >"$ignored"
    with -c "core.excludesFile=$ignored"
}

# The remote branch of that name, if origin or only one remote has it.
remote_branch() {
    set -- $(run for-each-ref --format="%(refname:lstrip=2)" "refs/remotes/*/$1")
    for found; do case $found in origin/*) set -- "$found" ;; esac; done
    [ $# = 1 ] && printf %s "$1"
}

# An upstream cannot be recorded, so a branch that has none follows the remote branch of its name.
assume_upstream() {
    branch=$(run symbolic-ref -q --short HEAD) && ! run config "branch.$branch.merge" >/dev/null || return
    if ! found=$(remote_branch "$branch"); then
        [ "$verb" = push ] && set -- $(run remote) || return
        case " $* " in *" origin "*) found=origin ;; *) [ $# = 1 ] && found=$1 || return ;; esac
    fi
    with -c "branch.$branch.remote=${found%%/*}" -c "branch.$branch.merge=refs/heads/$branch"
}

# The commit that a command with these arguments moves to, where it names one and no file.
target() {
    named=
    while [ $# -gt 0 ]; do
        case $1 in
        -- | -p | --patch | --orphan | --abort | --continue | --skip | --quit) return 1 ;;
        -[bBcCsX]) [ $# = 1 ] || shift ;;
        -m) [ "$verb" != merge ] || [ $# = 1 ] || shift ;;
        -) named=@{-1} ;;
        -*) ;;
        *) if [ -z "$named" ]; then named=$1; elif [ "$verb" = checkout ]; then return 1; fi ;;
        esac
        shift
    done
    case $verb:$named in merge: | rebase:) named="@{upstream}" ;; esac
    run rev-parse -q --verify "$named^{commit}" 2>/dev/null || remote_branch "$named"
}

# Git stops halfway at a read-only path, or keeps the old file, so such a move is not begun.
check_move() {
    commit=$(target "$@") || return
    [ "$verb" = rebase ] && run merge-base --is-ancestor "$commit" HEAD && return
    case $verb in merge) range=HEAD...$commit ;; cherry-pick | revert) range=$commit^! ;; *) range=HEAD..$commit ;; esac
    stuck=$(run -c core.quotePath=false diff --name-only --no-renames --no-relative --ignore-submodules "$range" -- 2>/dev/null |
        while IFS= read -r name; do
            path=$top/$name
            until [ -e "$path" ] || [ -L "$path" ]; do path=${path%/*}; done
            [ -L "$path" ] || { [ -w "$path" ] && [ ! -c "$path" ]; } && continue
            # A file that only lacks write permission is one that git can replace.
            [ -s "$path" ] && [ -z "$(find "$path" -prune -perm -200)" ] && continue
            printf %s "$name"
            break
        done)
    [ -z "$stuck" ] || refuse "git $verb would change $stuck, which the sandbox keeps read-only."
}

while [ $# -gt 1 ]; do
    case $1 in
    -C | -c | --git-dir | --work-tree | --namespace | --config-env) with "$1" "$2"; shift ;;
    -*) with "$1" ;;
    *) break ;;
    esac
    shift
done
verb=${1-}
case $verb in
add | status | stash | clean | commit | ls-files | check-ignore | fetch | pull | push | branch | config | remote | submodule | worktree) ;;
switch | checkout | restore | reset | merge | rebase | cherry-pick | revert | am | apply | rm | mv) ;;
"" | -* | rev-parse | log | diff | show | cat-file) become "$@" ;;
*) if run config "alias.$verb" >/dev/null 2>&1; then delegate "$@"; else become "$@"; fi ;;
esac
top=$(run rev-parse --show-toplevel 2>/dev/null) || become "$@"
case $verb in add | status | stash | clean | commit | ls-files | check-ignore) ignore_placeholders ;; esac
case $verb in add | status | clean | commit | ls-files | check-ignore) run "$@"; exit ;; esac
shift
[ ! -c "$top/.gitmodules" ] || with -c fetch.recurseSubmodules=no # or each fetch warns of this placeholder

common=$(run rev-parse --path-format=absolute --git-common-dir)
if [ -e "$common/config" ] && [ ! -w "$common/config" ]; then
    with -c branch.autoSetupMerge=false
    case $verb in pull | push | merge | rebase) assume_upstream ;; esac
    for argument; do
        shift
        case $verb:$argument in
        push:-u | push:--set-upstream) ;;
        push:-[fqv]u | push:-u[fqv]) set -- "$@" "${argument%u*}${argument#*u}" ;;
        switch:-t | switch:--track* | checkout:-t | checkout:--track*) set -- "$@" --no-track ;;
        *) set -- "$@" "$argument" ;;
        esac
    done
    [ "$verb ${1-}" != "submodule add" ] || refuse "git submodule add changes .git/config, which the sandbox keeps read-only."
fi
if [ "$verb ${1-}" = "worktree add" ] && [ -d "$common/worktrees" ] && [ ! -w "$common/worktrees" ]; then
    refuse "git worktree add changes .git/worktrees, which the sandbox keeps read-only."
fi
case $verb in
pull) delegate pull "$@" ;;
fetch | push) become "$verb" "$@" ;;
switch | checkout | merge | rebase | cherry-pick | revert) check_move "$@" ;;
reset) case " $* " in *" --hard "* | *" --keep "* | *" --merge "*) check_move "$@" ;; esac ;;
esac

{ errors=$(run "$verb" "$@" 2>&1 >&3 3>&-); } 3>&1
status=$?
[ -z "$errors" ] || printf "%s\n" "$errors" >&2
case $errors in
*"config file $common/"* | *"config file .git/"*)
    say "The sandbox keeps .git/config read-only, since the host runs what it names. To change it, use another terminal." ;;
*"Read-only file system"* | *"Device or resource busy"* | *"Operation not permitted"*)
    say "The sandbox keeps that path read-only, so git may have stopped halfway." \
        "In another terminal, \`git status\` shows what is left, and \`git restore PATH\` brings a file back."
    case $status:$errors in 0:*"unable to unlink"*) status=1 ;; esac ;;
esac
exit "$status"
