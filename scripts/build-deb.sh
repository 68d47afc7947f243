#!/bin/sh
# Packs the files that `make deb` has staged in BUILD/deb/debian/phasor. Usage: build-deb.sh BUILD VERSION
set -eu
umask 022
version=$2
cp packaging/control "$1/deb/debian/control"
cd "$1/deb"

root=debian/phasor
docs=$root/usr/share/doc/phasor
mv $docs/LICENSE $docs/copyright
ln -s copyright $docs/LICENSE
gzip -9n $root/usr/share/man/man1/phasor.1
printf 'phasor (%s) unstable; urgency=medium\n\n  * See CHANGELOG.md.\n\n -- %s  %s\n' "$version" \
    "$(sed -n 's/^Maintainer: //p' debian/control)" "$(date -R)" >debian/changelog
gzip -9n <debian/changelog >$docs/changelog.gz

# One process needs no MPI, so the module's libraries are only suggested.
set -- $root/usr/lib/phasor/phasor
module=$root/usr/lib/phasor/phasor-mpi.so
if [ -f $module ]; then
    chmod 644 $module
    set -- "$@" -dSuggests $module
else
    echo shlibs:Suggests= >debian/substvars
fi
mkdir $root/DEBIAN
dpkg-shlibdeps "$@"
dpkg-gencontrol -P$root
(cd $root && find usr -type f -exec md5sum {} + >DEBIAN/md5sums)
dpkg-deb --root-owner-group --build $root .. >/dev/null
echo "Wrote $(realpath "../phasor_${version}_$(dpkg --print-architecture).deb")"
