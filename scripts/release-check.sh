#!/bin/sh
# Installs the build, runs the README's commands with it at a small size, and checks what else a release ships.
set -eu
source=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
prefix="$scratch/a prefix"
export HF_HUB_OFFLINE=1

fail() { echo "release-check: $*" >&2; exit 1; }
expect() { [ "$2" = "$3" ] || fail "$1 gave '$2', not '$3'"; }

make -s demo DEMO_OPTIONS="--max-time 0.2 --seeds 2 --problems 5" >"$scratch/log" 2>&1 || fail "the demo failed: $(cat "$scratch/log")"
make -s install PREFIX="$prefix"
PATH="$prefix/bin:$PATH"
version=$(phasor --version | cut -d' ' -f2)
grep -q "^## $version" CHANGELOG.md || fail "CHANGELOG.md has no section for $version"

mkdir "$scratch/work"
cd "$scratch/work"
cat "$source"/docs/*.md >book.txt
cp "$source/README.md" other.txt
sed -n 's/^    \(phasor .*\)/\1/p' "$source/README.md" | sed 's/ *#.*//; s/--max-time [0-9]*/--max-time 1/' >commands
[ "$(wc -l <commands)" -ge 6 ] || fail "the README's commands were not found"
while read -r command <&3; do
    echo "+ $command"
    sh -c "$command" >log 2>&1 || fail "that failed: $(cat log)"
done 3<commands
[ -s study/report.html ] || fail "the study has no report"

if [ -f "$prefix/lib/phasor/phasor-mpi.so" ]; then
    OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 mpirun --oversubscribe -n 2 \
        phasor train --task addition --steps 2 --threads 1 --out ranks >log 2>&1 || fail "two ranks failed: $(cat log)"
fi

mandoc -T lint -W warning "$prefix/share/man/man1/phasor.1"
# shellcheck disable=SC2016
expect bash "$(bash -c '. "$0"; COMP_WORDS=(phasor train --pos = ta) COMP_CWORD=4; _phasor phasor ta; echo "${COMPREPLY[@]}"' \
    "$prefix/share/bash-completion/completions/phasor")" tape
# shellcheck disable=SC2016
expect zsh "$(zsh -fc 'words=(phasor eval pa) CURRENT=3 PREFIX=pa; compadd() { print ${(P)2} }; . $0' \
    "$prefix/share/zsh/site-functions/_phasor")" passkey
# shellcheck disable=SC2016
expect fish "$(fish --no-config -c 'source $argv[1]; complete -C "phasor train --optimizer m"' \
    "$prefix/share/fish/vendor_completions.d/phasor.fish")" muon

cd "$source"
make -s uninstall PREFIX="$prefix"
expect uninstall "$(find "$prefix" ! -type d)" ""

make -s deb
dpkg-deb --extract "$BUILD/phasor_${version}_$(dpkg --print-architecture).deb" "$scratch/deb"
expect "the package" "$("$scratch/deb/usr/bin/phasor" --version)" "phasor $version"

if [ -e .git ]; then
    make -s dist
    tar -xzf "$BUILD/phasor-$version.tar.gz" -C "$scratch"
    make -s -n -C "$scratch/phasor-$version" BUILD=build install-files >/dev/null # it has every source
fi
echo "The release works."
