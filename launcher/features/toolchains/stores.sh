#!/bin/sh
# Gives a package manager a private store, unless its own is writable. The host runs code from its own.
here=${0%/*}
. "$here/shared.sh"
tool=${0##*/}
first_use() { mkdir "$here/lent-$tool"; }

for_go() {
    modules=$(GOTOOLCHAIN=local go env GOMODCACHE) programs=$(GOTOOLCHAIN=local go env GOPATH)
    [ ! -w "$modules/cache" ] || return
    export GOPATH="$private/gopath" GOMODCACHE="$private/gopath/pkg/mod"
    first_use || return
    lend_entries "${programs%%:*}/bin" "$GOPATH/bin"
    lend_files "$modules/cache/download" "$GOMODCACHE/cache/download"
    find "$GOMODCACHE/cache/download" -type l \( -name "*.lock" -o -name list \) -delete
}

# Another store makes Cargo build everything again, so a build that needs no new crate stays with that of the host.
needs_no_crate() {
    case ${1-} in build | b | check | c | test | t | run | r | clippy | bench | doc | fmt) ;; *) return 1 ;; esac
    case " $* " in *" --target"* | *" --manifest-path"*) return 1 ;; esac
    cargo tree --frozen --workspace --all-features --depth 0 >/dev/null
}

for_cargo() {
    own=${CARGO_HOME:-$HOME/.cargo}
    [ ! -w "$own/registry" ] || return
    { [ -s "$own/config.toml" ] || [ ! -e "$here/cargo.toml" ]; } && needs_no_crate "$@" && return
    export CARGO_HOME="$private/cargo"
    first_use || return
    mkdir -p "$CARGO_HOME/git"
    for folder in "$own/bin" "$own"/registry/cache/* "$own"/registry/src/*; do
        lend_entries "$folder" "$CARGO_HOME${folder#"$own"}"
    done
    lend_files "$own/registry/index" "$CARGO_HOME/registry/index"
    cp -Rn "$own/git/db" "$CARGO_HOME/git"
    rm -f "$CARGO_HOME/config.toml"
    if [ ! -s "$own/config.toml" ]; then
        cp "$here/cargo.toml" "$CARGO_HOME/config.toml"
    else # Cargo finds the one in a folder above by itself, and would apply it twice.
        case $PWD/ in "${own%/.cargo}"/*) ;; *) cp "$own/config.toml" "$CARGO_HOME" ;; esac
    fi
}

for_mvn() {
    [ ! -w "$HOME/.m2/repository" ] && first_use || return
    lend_files "$HOME/.m2/repository" "$private/maven"
    cd "$private/maven" || return
    find . -type l \( -name _remote.repositories -o -name "*.lastUpdated" -o -name resolver-status.properties \) -delete
    # Maven writes these in place.
    find . -type l \( -name "maven-metadata*" -o -path "*-SNAPSHOT/*" \) -print >changing
    tar -chf changing.tar -T changing && tar -xf changing.tar
    rm -f changing changing.tar
}

# pnpm refuses a node_modules that came from another store, so its note of the store is changed while it runs.
name_store() {
    awk -v store="$1" "/storeDir/ && match(\$0, /\/.*\/v[0-9]/) {
        \$0 = substr(\$0, 1, RSTART - 1) store substr(\$0, RSTART + RLENGTH - 3)
    } 1" "$note" >"$note.new" && mv "$note.new" "$note"
}

for_pnpm() {
    note=$PWD
    until [ -f "$note/node_modules/.modules.yaml" ] || [ -z "$note" ]; do note=${note%/*}; done
    note=$note/node_modules/.modules.yaml
    own=$(sed -n "/storeDir/s|[^/]*\(/.*\)/v[0-9].*|\1|p" "$note")
    [ -n "$own" ] && [ -w "$own" ] && [ "$own" != "$private/pnpm" ] && return
    export npm_config_store_dir="$private/pnpm" pnpm_config_store_dir="$private/pnpm"
    case ${1-} in run | exec | dev | start | test | build) return ;; esac # these may run for long, and use no store
    [ -n "$own" ] && name_store "$private/pnpm" || return
    trap "name_store \"\$own\"" EXIT
    trap "exit 143" HUP INT TERM
}

case $tool in
mvn)
    (for_mvn) 2>/dev/null
    arguments=${MAVEN_ARGS-} # which Maven reads only from 3.9
    unset MAVEN_ARGS
    exec mvn "$@" $arguments
    ;;
pnpm)
    for_pnpm "$@" 2>/dev/null
    pnpm "$@"
    ;;
*)
    "for_$tool" "$@" 2>/dev/null
    exec "$tool" "$@"
    ;;
esac
