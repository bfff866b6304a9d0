#!/usr/bin/env bash
# Builds Debian's source of kmod as /usr/bin/modprobe. Debian's own build cannot read gzip modules.
set -euo pipefail
export DEBIAN_FRONTEND=noninteractive

shopt -s nullglob
for list in /etc/apt/sources.lis[t] /etc/apt/sources.list.d/*; do
    sed --in-place -e 's/^Types: deb$/& deb-src/' -e 's/^deb \(.*\)/&\ndeb-src \1/' "$list"
done
apt-get update -qq
apt-get install -qq --no-install-recommends autoconf automake dpkg-dev gcc libc6-dev liblzma-dev \
    libtool libzstd-dev make pkg-config zlib1g-dev

cd "$(mktemp -d)"
apt-get source -qq kmod
cd kmod-*/
# Only the manual needs gtk-doc.
touch libkmod/docs/gtk-doc.make
autoreconf --install
./configure --quiet --prefix=/usr --sysconfdir=/etc --disable-manpages \
    --with-xz --with-zlib --with-zstd CFLAGS="$(dpkg-buildflags --get CFLAGS)" \
    CPPFLAGS="$(dpkg-buildflags --get CPPFLAGS)" LDFLAGS="$(dpkg-buildflags --get LDFLAGS)"
make --silent --jobs "$(nproc)" tools/kmod
install --strip tools/kmod /usr/bin/modprobe
install -D --mode 644 debian/copyright /usr/share/doc/kmod/copyright
