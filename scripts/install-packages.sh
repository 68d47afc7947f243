#!/bin/sh
# Installs the missing Debian or Ubuntu packages of each GROUP.
set -eu

packages=
for group in "${@:-}"; do
    case $group in
    build) packages="$packages gcc g++ make pkg-config libsentencepiece-dev libpcre2-dev libutf8proc-dev libssl-dev libkissfft-dev"
        packages="$packages libjansson-dev zlib1g-dev libpng-dev libjpeg-dev libexif-dev libcurl4-openssl-dev libarchive-dev" ;;
    test) packages="$packages libcmocka-dev libopenmpi-dev openmpi-bin" ;;
    lint) packages="$packages clang-format clang-tidy shellcheck libomp-dev python3-venv" ;;
    coverage) packages="$packages gcovr" ;;
    fuzz) packages="$packages clang libclang-rt-dev libomp-dev" ;;
    deb) packages="$packages dpkg-dev" ;;
    release) packages="$packages git mandoc zsh fish dataset-fashion-mnist" ;;
    *) echo "usage: $0 build|test|lint|coverage|fuzz|deb|release..." >&2; exit 2 ;;
    esac
done

if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian or Ubuntu. If the build fails, install your system's form of:$packages" >&2
    exit 0
fi

# A package also counts if an installed one provides it, as pkgconf may provide pkg-config.
# shellcheck disable=SC2016
installed=" $(dpkg-query -W -f '${db:Status-Status} ${Package} ${Provides}\n' | sed -n 's/^installed //p' | tr ',\n' '  ')"
set --
for package in $packages; do
    case $installed in *" $package "*) ;; *) set -- "$@" "$package" ;; esac
done
[ $# -gt 0 ] || exit 0

as_root=
[ "$(id -u)" -eq 0 ] || as_root=sudo
echo "Installing missing packages with ${as_root:+sudo }apt-get: $*" >&2
# One unreachable source fails the update, though the others may have all we need.
$as_root apt-get update -qq >&2 || true
if ! $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@" >&2; then
    echo "Could not install them. As root, run: apt-get install $*" >&2
    exit 1
fi
