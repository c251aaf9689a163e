# Completions for sbx-claude and its `claude` alias.
function __sbx_claude_words
    set -l launcher sbx-claude
    set -q _sbx_claude_command; and set launcher $_sbx_claude_command
    set -l before (commandline -opc)
    set -l current (commandline -ct)
    $launcher sbx complete $before[2..-1] "$current" 2>/dev/null
end

for __sbx_claude_name in sbx-claude claude
    complete -c $__sbx_claude_name -f -n '__sbx_claude_words >/dev/null' -a '(__sbx_claude_words)'
end
set -e __sbx_claude_name
