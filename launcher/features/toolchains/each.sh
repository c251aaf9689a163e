# shellcheck shell=sh
# Runs in bash or zsh before each command. $_sbx is the private folder of the project, and $_here that of this session.
export PATH="$_here:$PATH"

# The folder of a background session is read-only. What the file tools have put in it shows in the private one.
if [ -n "${CLAUDE_JOB_DIR-}" ]; then
    /bin/sh -c "for file in \"\$1\"/*; do [ -e \"\$file\" ] && exec ln -s \"\$1\"/* \"\$2\"; done" sh "$CLAUDE_JOB_DIR/tmp" "$_here/job/tmp" 2>/dev/null
    export CLAUDE_JOB_DIR="$_here/job"
fi

[ -s "$HOME/.m2/settings.xml" ] && _flag=-gs || _flag=-s
export MAVEN_ARGS="${MAVEN_ARGS-} $_flag $_here/settings.xml"
[ -w "$HOME/.m2/repository" ] ||
    MAVEN_ARGS="$MAVEN_ARGS -Dmaven.repo.local=$_sbx/maven -Dmaven.repo.local.tail=$HOME/.m2/repository"

if [ -e "$_here/uses-gradle" ]; then
    _own=${GRADLE_USER_HOME:-$HOME/.gradle}
    [ ! -d "$_own/caches/modules-2" ] || export GRADLE_RO_DEP_CACHE="$_own/caches"
    export GRADLE_USER_HOME="$_sbx/gradle"
    {
        cat "$_here/gradle.properties" "$_own/gradle.properties" 2>/dev/null
        printf "\nsystemProp.jdk.http.auth.tunneling.disabledSchemes=\n"
        for _flag in http https; do
            printf "systemProp.$_flag.proxy%s\n" "Host=${CLOUDSDK_PROXY_ADDRESS-}" "Port=${CLOUDSDK_PROXY_PORT-}" \
                "User=${CLOUDSDK_PROXY_USERNAME-}" "Password=${CLOUDSDK_PROXY_PASSWORD-}"
        done
    } >|"$GRADLE_USER_HOME/gradle.properties"
fi
unset _flag _own
