#!/bin/sh
# Writes ARCHIVE, with the shared libraries that the PROGRAMs need. Those that come with a compiler are left out.
set -eu

archive=$(realpath -m "${1:?usage: $0 ARCHIVE PROGRAM...}")
shift
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

mkdir "$folder/lib"
ldd "$@" | awk '$3 ~ /^\// { print $3 }' | sort -u |
    grep -Ev '/lib(c|m|dl|rt|pthread|resolv|util|gcc_s|gomp|stdc\+\+|cuda)\.so' | xargs cp -L -t "$folder/lib"
tar -czf "$archive" -C "$folder" lib
