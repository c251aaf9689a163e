#!/bin/sh
# Git stops halfway at a read-only path, so a command that may write one is first rehearsed on a stage: a scratch copy
# of the repository. This text travels in a quoted argument, so it has no single quote.
[ "${GIT_EXEC_PATH-}" != "${0%/*}" ] || unset GIT_EXEC_PATH
PATH=:$PATH:
while [ "${PATH#*":${0%/*}:"}" != "$PATH" ]; do PATH=${PATH%%":${0%/*}:"*}:${PATH#*":${0%/*}:"}; done
PATH=${PATH#:} PATH=${PATH%:}
sbx_env=$(export -p) # git gets these back
count=0 options= patch= real= empty= IFS="
"
set -f
with() { for word; do count=$((count + 1)); eval "sbx_$count=\$word"; options="$options \"\$sbx_$count\""; done; }
run() { eval "git $options \"\$@\""; }
become() { eval "command eval \"\$sbx_env\"; exec git $options \"\$@\""; }
# What this git starts comes back here.
delegate() { sbx_env="$sbx_env; export PATH=\"\$PATH:\$(git --exec-path)\" GIT_EXEC_PATH=\"\${0%/*}\""; become "$@"; }
say() { printf "sbx-claude: %s in another terminal.\n" "$1" >&2; }
refuse() { say "git $verb would change $1, which the sandbox keeps read-only. Nothing was changed. Run it"; exit 1; }
has() { glob=$1; shift; for word; do eval "case \$word in $glob) return 0; esac"; done; false; }
patterns() { printf "%s\n" "$@" | sed "/^$/d; s/[][*?\\ ]/\\\\&/g; s,^,/,"; }
pathspecs() { for path in $empty; do printf ":(top,literal,exclude)%s\n" "$path"; done; }
check_husky() {
    hooks=$(run config --path core.hooksPath) && (cd "$top" && [ -d "$hooks" ]) ||
        say "husky is not set up, so git skips its hooks. Run \`npm run prepare\`"
}

set_stage() {
    stage=$(mktemp -d "$0.XXXXXX") && tree=$stage/tree && mkdir -p "$stage/info" "$stage/objects/info" || exit
    trap "rm -rf \$stage \$patch" EXIT
    printf %s "$common/objects" >"$stage/objects/info/alternates"
    (cd "$common" && cp -R refs packed-refs reftable logs shallow config "$stage"
        cd "$own" && set +f && cp -R *HEAD BISECT* MERGE* ref* logs *index* rebase-* sequencer "$stage") 2>/dev/null
}
# No hook, editor or `exec` line runs there, and no remote is reached.
no_exec="sed -i.old -E \"/^ *(exec|x) /d\""
staged() (
    export GIT_ALLOW_PROTOCOL=none GIT_INDEX_FILE="$stage/index" GIT_EDITOR="echo x >>" GIT_SEQUENCE_EDITOR="$no_exec"
    mkdir -p "$tree/$prefix" && with -C "$tree/$prefix" --git-dir "$stage" --work-tree "$tree" || exit
    for word in core.hooksPath=/dev/null core.fsmonitor= core.sparseCheckout core.sparseCheckoutCone=0 \
        user.name=x user.email=x commit.gpgSign=0 maintenance.auto=0; do with -c $word; done
    run "$@" <"${patch:-/dev/null}" >/dev/null 2>"$stage/errors"
)
same_config() { [ "$(git config -lf "$common/config")" = "$(cat "$stage"/config "$stage"/config.worktree 2>/dev/null | git config -lf -)" ]; }
listing() { (cd "$tree" && find .git $real $empty ! -type d -print -mtime -1 -print | sort); } # a new file twice
# Prints the read-only paths that git writes. The stage gets only those, and what the arguments name.
rehearse() {
    set_stage
    named= files=
    for word; do
        shift
        path=$prefix${word#./}
        case $word in "$top"/*) path=${word#"$top"/} word=$tree/$path ;; esac
        case $verb$word in am../* | apply../*) word=$top/$path path=$word ;; esac
        [ ! -e "$top/$path" ] || named=$named$IFS$path
        [ ! -f "$top/$path" ] || files=$files$IFS$path
        set -- "$@" "$word"
    done
    patterns $real $empty $named >"$stage/info/sparse-checkout"
    staged sparse-checkout reapply && staged -C "$tree" checkout-index -a
    (cd "$tree" && rm -rf -- $real && tar -cf - -C "$top" -- $real $files | tar -xf -)
    find "$tree" -exec touch -ht 200001010000 {} +
    staged update-index -q --refresh
    listing >"$stage/before"
    if [ -d "$own/rebase-merge" ]; then eval "$no_exec \"\$stage/rebase-merge/git-rebase-todo\""
    elif [ $verb = rebase ] && has "-[ix]*|-[!-]*[ix]*|--ex*|--int*" "$@"; then set -- -if "$@"; fi
    [ $verb != apply ] || set -- --index "$@"
    staged $verb "$@"
    listing | diff -U0 "$stage/before" - | sed -n "1,2d; s/^[-+]//p"
    same_config || echo .git/config
} 2>/dev/null

while [ $# -gt 1 ]; do
    case $1 in -[Cc] | --git-dir | --work-tree | --namespace | --config-env) with "$1"; shift ;; -*) ;; *) break ;; esac
    with "$1"
    shift
done
verb=${1-}
case $verb in
add | status | commit | ls-files | clean | fetch | pull | push | branch | config | remote | submodule | worktree) ;;
stash | switch | checkout | restore | reset | merge | rebase | cherry-pick | revert | bisect | am | apply | rm | mv | read-tree) ;;
rev-parse) [ $# = 1 ] || become "$@" ;;
"" | -* | log | diff | show) become "$@" ;;
*) run config "alias.$verb" >/dev/null 2>&1 && delegate "$@"; become "$@" ;;
esac
places() { top=$1 common=$2 own=$3 prefix=${4-}; }
found=$(run rev-parse --path-format=absolute --show-toplevel --git-common-dir --git-dir --show-prefix 2>/dev/null) || become "$@"
places $found
# On Linux each read-only path is a mount, and an empty one a placeholder. On macOS the launch lists them.
mounts=$(cut -d" " -f5 /proc/self/mountinfo 2>/dev/null | sed "s/\\\\/&0/g")
for path in $(printf "%b\n" $mounts; set +f; printf "%s\n" ${SBX_CLAUDE_READ_ONLY-}); do
    case $path in "$top"/.git/*) continue ;; "$top"/*) [ -c "$path" ] || [ ! -w "$path" ] || continue ;; *) continue ;; esac
    if [ -s "$path" ] && [ -n "$(ls -A "$path")" ]; then real=$real$IFS${path#"$top"/}; else empty=$empty$IFS${path#"$top"/}; fi
done
[ -n "$real$empty" ] || [ ! -w "$common/config" ] || become "$@"
shift

if has "add|status|stash|commit|ls-files" $verb; then
    theirs=$(run config --path core.excludesFile) || theirs=${XDG_CONFIG_HOME:-$HOME/.config}/git/ignore
    draft=$(mktemp "$0.XXXXXX") && { cat "$theirs" 2>/dev/null; echo; patterns $empty; } >"$draft" &&
        ignored=$0.$(cksum <"$draft") && mv "$draft" "$ignored" && with -c "core.excludesFile=$ignored"
fi
[ ! -c "$top/.gitmodules" ] || with -c fetch.recurseSubmodules=no
# No upstream can be recorded, so a branch without one follows the branch of its name on origin.
[ -w "$common/config" ] || case $verb in
pull | push | merge | rebase)
    branch=$(run symbolic-ref -q --short HEAD) && ! run config "branch.$branch.merge" >/dev/null &&
        { run show-ref -q "refs/remotes/origin/$branch" || [ "$verb$(run config --bool push.autoSetupRemote)" = pushtrue ]; } &&
        with -c "branch.$branch.remote=origin" -c "branch.$branch.merge=refs/heads/$branch"
    [ $verb != push ] || has -- "$@" || set -- "$@" --no-set-upstream ;;
switch | checkout | branch)
    with -c branch.autoSetupMerge=false
    ! has "-t*|-[qf]t*|--tr*" "$@" || has -- "$@" || set -- "$@" --no-track ;;
submodule | worktree) ! has add "$@" || refuse ".git/config or .git/worktrees" ;;
esac
# The installer of husky would fail on its read-only folder, but gives up quietly if git does.
case $verb$#${1-} in rev-parse0 | config2core.hooksPath)
    starter=${npm_lifecycle_script-}$(tr "\0" "\n" 2>/dev/null </proc/$PPID/cmdline | sed -n 2p)
    case $starter in *hooksPath*) ;; *husky*) check_husky; exit 1 ;; esac ;;
esac
case $verb in
status | ls-files | fetch | push | submodule | worktree | rev-parse) ;;
commit) [ ! -d "$top/.husky" ] || check_husky ;;
pull) delegate pull "$@" ;;
add) ! has "-f*|-[!-]*f*|--f*" "$@" || run add -n "$@" </dev/null >/dev/null 2>&1 || set -- "$@" $(pathspecs) ;;
clean) has "-X*|-[dfinq]*X*" "$@" && not=! || not=; set -- $(patterns $real $empty | sed "s/^/-e$not/") "$@" ;;
branch | config) # Git wants the lock on its settings even to change nothing. Then the answer is that of the stage.
    ask() { set_stage; staged $verb "$@"; answer=$?; same_config; }
    [ $verb = config ] || ask "$@" || has "-[dD]*|-[fq][dD]|--del*" "$@" || refuse .git/config
    { errors=$(become $verb "$@" 2>&1 >&3); } 3>&1
    status=$?
    case $errors in
    *"$common/config"* | *" .git/config"*) [ $verb = branch ] || ask "$@" || refuse .git/config; cat "$stage/errors" >&2; status=$answer ;;
    ?*) printf "%s\n" "$errors" >&2 ;;
    esac
    exit $status ;;
*)
    ! has "bisectrun|bisectv*" "$verb${1-}" || delegate bisect "$@"
    if has "stashpush|stash-*" "$verb${1-}" && has "-a*|-[kq]a*|--al*" "$@"; then has -- "$@" || set -- "$@" --; set -- "$@" $(pathspecs); fi
    if has "am|apply" $verb && ! has "[!-]*" "$@" && [ ! -d "$own/rebase-apply" ]; then patch=$(mktemp "$0.XXXXXX"); cat >"$patch"; exec <"$patch"; fi
    [ -z "$real" ] || run update-index -q --refresh >/dev/null 2>&1 # or git writes a file that was only touched
    for path in $(rehearse "$@"); do refuse "$path"; done ;;
esac
become $verb "$@"
