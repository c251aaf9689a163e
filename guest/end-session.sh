#!/bin/sh
# End whatever is left of one session in the guest, and remove its folder, which holds the API key.
session=$1
[ -d "$session" ] || exit 0
pid=$(cat "$session/pid" 2>/dev/null)
# The id may have been reused, so the process must still carry this session's mark.
if [ -n "$pid" ] && grep -qaF "SBX_CLAUDE_SESSION=$session" "/proc/$pid/environ" 2>/dev/null; then
    kill -HUP "$pid"
fi
for state in /sbx/home/.claude/jobs/*/state.json; do
    if grep -qF "$session/" "$state" 2>/dev/null; then
        job=${state%/state.json}
        verb="rm"
        grep -q '"worktreePath": *"' "$state" && verb=stop
        sh "$session/run" claude "$verb" "${job##*/}" </dev/null
    fi
done
rm -rf "$session" "/sbx/prefixes/${session##*/}"
