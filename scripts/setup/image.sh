#!/usr/bin/env bash
# The Dockerfile's stage `runtime`, built without a registry. tests/tests/chart adds the binary.
# shellcheck source=../lib.sh
source "$(dirname "$0")/../lib.sh"

if ((EUID != 0)); then
    echo "warning: only root can build the image, so its tests will be skipped" >&2
    exit
fi
need_programs buildah debootstrap gzip strip:binutils xz:xz-utils zstd

folder=$TEST_TOOLS_DIR/image
inputs=$(cat Dockerfile image/*.sh | sha256sum)
# Written last, so that an interrupted or outdated build is done again.
stamp=$folder/inputs
if [[ -f $stamp && $(<"$stamp") == "$inputs" ]]; then
    exit
fi

mkdir -p "$folder"
work=$(mktemp -d "$folder/work.XXXXXX")
trap 'rm -rf --one-file-system "$work"' EXIT

# In a mount namespace, so that no mount outlives an interruption.
isolated() {
    unshare --mount "$@"
}

buildah() {
    isolated buildah --root "$work/storage" --runroot "$work/run" --storage-driver vfs "$@"
}

if [[ ! -f $folder/base.tar ]]; then
    echo "Bootstrapping Debian 12 in $folder"
    isolated debootstrap --variant=minbase bookworm "$work/base" >/dev/null
    tar --create --file "$work/base.tar" --directory "$work/base" --exclude '*.deb' .
    mv "$work/base.tar" "$folder"
fi

echo "Building the image's runtime in $folder"
container=$(buildah from scratch)
buildah add --quiet "$container" "$folder/base.tar"
buildah commit --quiet --rm "$container" base >/dev/null
buildah build --pull-never --isolation chroot --build-arg BASE_IMAGE=localhost/base \
    --target runtime --tag runtime . >"$work/log" 2>&1 || die "$(tail -n 40 "$work/log")"
rm -f "$folder/runtime.tar"
buildah push --quiet runtime "docker-archive:$folder/runtime.tar:localhost/runtime"
echo "$inputs" >"$stamp"
