#!/usr/bin/env bash
# fuzz.sh [TARGET [SECONDS]]: fuzzes one target of fuzz/, or each in turn, for ten minutes.
# shellcheck source=lib.sh
source "$(dirname "$0")/lib.sh"

need_programs c++:g++
cd fuzz
# What libFuzzer needs to see coverage. Naming the platform keeps it out of the build scripts.
platform=$(rustc --print host-tuple)
coverage=(-Cllvm-args=-sanitizer-coverage-{level=4,inline-8bit-counters,pc-table,trace-compares})
export RUSTFLAGS="--cfg fuzzing -Cpasses=sancov-module ${coverage[*]}"

for target in ${1:-$(basename --suffix=.rs targets/*.rs)}; do
    mkdir -p "corpus/$target" artifacts
    cargo run --locked --release --target "$platform" --example "$target" -- "corpus/$target" \
        -dict=words.dict -artifact_prefix="artifacts/$target-" -max_total_time="${2:-600}" -timeout=10
done
