#!/usr/bin/env bash
# The binary of the present release, from this repository's history. The upgrade tests start from it.
# shellcheck source=../lib.sh
source "$(dirname "$0")/../lib.sh"

RELEASE=dca322f

folder=$TEST_TOOLS_DIR/release
# Written last, so that an interrupted or outdated build is done again.
stamp=$folder/commit
if [[ -f $stamp && $(<"$stamp") == "$RELEASE" ]]; then
    exit
fi
git cat-file -e "$RELEASE^{commit}" || die "the upgrade tests need the history: run git fetch --unshallow"

echo "Building release $RELEASE in $folder"
rm -rf "$folder"
mkdir -p "$folder"
# Outside this checkout, whose Cargo workspace would claim it.
source=$(mktemp -d)
trap 'rm -rf "$source"' EXIT
git archive "$RELEASE" | tar -x -C "$source"
cargo build --quiet --locked --manifest-path "$source/Cargo.toml" --target-dir "$source/target" --bin spdk-agent
mv "$source/target/debug/spdk-agent" "$folder"
echo "$RELEASE" >"$stamp"
