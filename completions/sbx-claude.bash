# Completions for sbx-claude and its `claude` alias. Works in bash 3.2.
_sbx_claude() {
    local word
    COMPREPLY=()
    while IFS= read -r word; do
        COMPREPLY[${#COMPREPLY[@]}]=${word#--profile=} # only what follows the = is replaced
    done <<EOF
$("${_sbx_claude_command:-sbx-claude}" sbx complete "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
EOF
    [ -n "${COMPREPLY[0]}" ] || COMPREPLY=()
}
complete -o default -F _sbx_claude sbx-claude claude
