#!/usr/bin/env bash
# Usage: assemble.sh ROOT. Fills ROOT with all of the image that is not ours.
set -euo pipefail
root=$1

mkdir -p "$root"/{etc,run,usr/{bin,lib,lib64},var/lib/dpkg/status.d}
mkdir --mode 1777 "$root/tmp"
ln -s usr/{bin,lib,lib64} "$root"
ln -s ../run "$root/var/run"
echo 'root:x:0:0:root:/:/bin/sh' >"$root/etc/passwd"
echo 'root:x:0:' >"$root/etc/group"

copy() {
    cp --dereference --parents "$1" "$root"
}

libraries=$(dirname "$(ldd /bin/bash | grep -o '/\S*/libc\.so\S*')")
# simplyblock's init container runs mkdir, cp and touch. The last three are what the agent links.
files=(/usr/bin/modprobe /sbin/wipefs /bin/{bash,mkdir,cp,touch} "$libraries"/{libudev.so.1,libgcc_s.so.1,libm.so.6})
mapfile -t linked < <(ldd "${files[@]}" | grep -oP '/\S+(?= \(0x)' | sort -u)
for file in "${files[@]}" "${linked[@]}" /etc/os-release /usr/share/doc/kmod/copyright; do
    copy "$file"
done
# bash, since Debian's dash would stay behind as PID 1 under `sh -c`, and swallow SIGTERM.
mv "$root/bin/bash" "$root/bin/sh"
ln -s python3 "$root/bin/python"

# Each package's record, for vulnerability scanners, and its licence. modprobe is from no package.
for file in "${files[@]:1}" "${linked[@]}"; do
    file=$(realpath "$file")
    package=$(dpkg-query --search "*${file#/usr}" | cut -d: -f1)
    dpkg-query --status "$package" >"$root/var/lib/dpkg/status.d/$package"
    copy "/usr/share/doc/$package/copyright"
done
