# shellcheck shell=sh
# Makes the folder of a session, before its first command. After the first two arguments come names and texts of files.
here=$1 top=$2 cache=${XDG_CACHE_HOME:-$HOME/.cache}
shift 2
mkdir -p "${here%/*}" && draft=$(mktemp -d "$here.XXXXXX") && mkdir -p "$draft/uv" "$draft/job/tmp" || exit
while [ $# -gt 0 ]; do printf %s "$2" >"$draft/$1" || exit; shift 2; done
. "$draft/shared.sh"

for tool in git go cargo mvn pnpm; do
    script=stores.sh
    [ $tool != git ] || script=git.sh
    command -v $tool >/dev/null && chmod +x "$draft/$script" && ln -s $script "$draft/$tool"
done

for folder in "$cache/ms-playwright" "$cache/Cypress" "$cache/huggingface/hub" "$cache"/node/corepack/v1/*; do
    lend_entries "$folder" "$private/xdg${folder#"$cache"}"
done

# This list holds the paths of the installed hooks, which then run from where they are.
hooks=${PRE_COMMIT_HOME:-$cache/pre-commit}/db.db copy=$private/xdg/pre-commit/db.db
if [ -r "$hooks" ] && [ ! "$copy" -nt "$hooks" ]; then mkdir -p "${copy%/*}" && cat "$hooks" >"$copy"; fi

# Neither Maven nor Gradle reads the usual variables for a proxy.
{
    printf "<settings>%s<proxies>" "$(cat "$draft/maven.xml")"
    for protocol in https http; do
        printf %s "<proxy><id>sandbox-$protocol</id><protocol>$protocol</protocol>" \
            "<host>$CLOUDSDK_PROXY_ADDRESS</host><port>$CLOUDSDK_PROXY_PORT</port>" \
            "<username>\${env.CLOUDSDK_PROXY_USERNAME}</username><password>\${env.CLOUDSDK_PROXY_PASSWORD}</password>" \
            "<nonProxyHosts>localhost|127.0.0.1</nonProxyHosts></proxy>"
    done
    printf "</proxies></settings>"
} >"$draft/settings.xml"

gradle=${GRADLE_USER_HOME:-$HOME/.gradle}
if [ ! -w "$gradle/caches" ] && { [ -e "$top/gradlew" ] || command -v gradle >/dev/null; }; then
    mkdir -p "$private/gradle"
    for folder in "$gradle"/wrapper/dists/*/* "$gradle/jdks" "$gradle/init.d"; do
        lend_entries "$folder" "$private/gradle${folder#"$gradle"}"
    done
    rm -f "$private"/gradle/wrapper/dists/*/*/*.lck "$private"/gradle/jdks/*.lock
    : >"$draft/uses-gradle"
fi
mv "$draft" "$here"
