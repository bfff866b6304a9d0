#!/usr/bin/env bash
# QEMU, two Linux kernels, and the programs that tests run in a guest. tests/src/qemu/ boots them.
# shellcheck source=../lib.sh
source "$(dirname "$0")/../lib.sh"

KERNEL_SERIES=(6.12 6.1)
# Raise it with any change to what this script leaves behind.
LAYOUT=1

if [[ $(uname -m) != x86_64 ]] || ! grep -qsx 'VERSION_CODENAME=bookworm' /etc/os-release; then
    [[ ${CI:-} != true ]] || die "the QEMU tests need Debian 12 on x86_64"
    echo "warning: the QEMU tests CANNOT RUN here: they need Debian 12 on x86_64" >&2
    exit 0
fi

# A guest sees this machine's /usr.
need_programs cpio curl xz:xz-utils modprobe:kmod nvme:nvme-cli sfdisk:fdisk dmsetup \
    mkfs.ext4:e2fsprogs mkswap:util-linux wipefs:util-linux setpriv:util-linux journalctl:systemd

downloads=$(mktemp -d)
trap 'rm -rf "$downloads"' EXIT

# download PACKAGE...: leaves just these in the downloads folder.
download() {
    rm -f "$downloads"/*.deb
    (cd "$downloads" && apt-get download -qq -o APT::Sandbox::User=root "$@")
}

# Unpacked, since installing it may replace the machine's own QEMU tools.
unpack_qemu() {
    local folder=$1 package missing
    local own=(qemu-system-x86 qemu-system-common qemu-system-data seabios busybox-static)
    mapfile -t missing < <(apt-get install --simulate --no-install-recommends qemu-system-x86 |
        awk '$1 == "Inst" { print $2 }')
    download "${own[@]}" "${missing[@]}"
    for package in "$downloads"/*.deb; do
        dpkg-deb --extract "$package" "$folder"
    done
}

# unpack_kernel FOLDER SERIES: the newest kernel of the series that the archive has today.
unpack_kernel() {
    local folder=$1 series=$2 package release
    package=$(apt-cache pkgnames "linux-image-$series." |
        grep -E '^linux-image-[0-9.]+(-[0-9]+|\+deb[0-9]+)-amd64$' | sort -V | tail -1) ||
        die "apt knows no Linux $series"
    release=${package#linux-image-}
    download "$package"
    dpkg-deb --fsys-tarfile "$downloads"/*.deb | tar -x -C "$folder" \
        --exclude={./usr/share,kernel/sound,drivers/{gpu,iio,media,net/{ethernet,wireless},staging,usb}}
    [[ -d $folder/lib ]] || ln -s usr/lib "$folder/lib"
    depmod --basedir "$folder" "$release"
    mv "$folder/boot/vmlinuz-$release" "$folder/vmlinuz"
    pack_initramfs "$folder" "$release"
}

# Just enough to mount the folder that the test shares, and to run the harness's script from there.
pack_initramfs() {
    local folder=$1 release=$2 tree=$1/initramfs module count=10
    mkdir -p "$tree"/{early,share}
    cp "$TEST_TOOLS_DIR/qemu/system/bin/busybox" "$tree/early"
    modprobe --dirname "$folder" --set-version "$release" --config /dev/null --show-depends \
        --all virtio_pci 9pnet_virtio 9p | awk '$1 == "insmod" && !seen[$2]++ { print $2 }' |
        while read -r module; do
            count=$((count + 1))
            xz --decompress --force --stdout "$module" >"$tree/early/$count.ko"
        done
    cat >"$tree/init" <<'INIT'
#!/early/busybox sh
for module in /early/*.ko; do /early/busybox insmod "$module"; done
/early/busybox mount -t 9p -o trans=virtio,msize=512000 share /share
exec /early/busybox sh /share/.harness/init.sh
INIT
    chmod +x "$tree/init"
    (cd "$tree" && find . | cpio --create --format=newc --owner=0:0 --quiet) >"$folder/initrd"
    rm -r "$tree"
}

# keep NAME COMMAND [ARGUMENT...]: has COMMAND fill the folder NAME, unless that was done before.
keep() {
    local folder=$TEST_TOOLS_DIR/qemu/$1
    # Written last, so that an interrupted or outdated install is done again.
    local stamp=$folder/layout
    if [[ -f $stamp && $(<"$stamp") == "$LAYOUT" ]]; then
        return
    fi
    echo "Installing $folder"
    if ((EUID == 0)) && [[ -z ${updated:-} ]]; then
        apt-get update -qq
        updated=true
    fi
    rm -rf "$folder"
    mkdir -p "$folder"
    "$2" "$folder" "${@:3}"
    echo "$LAYOUT" >"$stamp"
}

keep system unpack_qemu
for series in "${KERNEL_SERIES[@]}"; do
    keep "linux-$series" unpack_kernel "$series"
done
