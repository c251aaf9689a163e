# shellcheck shell=sh
# Runs in bash or zsh before each command. $_sbx is the private folder of the project, and $_here that of this session.
export PATH="$_here:$PATH"
