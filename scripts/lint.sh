#!/usr/bin/env bash
# Checks the format, lints and documentation of all code. Any warning is a failure.
# shellcheck source=lib.sh
source "$(dirname "$0")/lib.sh"

# files PATTERN...: the repository's files that match, committed or not.
files() {
    git ls-files -z --cached --others --exclude-standard -- "$@"
}

# For libudev, which clippy has to find.
scripts/setup/package.sh
need_programs shellcheck
need_venv ruff 'ruff==0.14.*'
command -v cargo-deny >/dev/null || need_conda cargo-deny cargo-deny=0.19
PATH=$PATH:$TEST_TOOLS_DIR/cargo-deny/bin

cargo fmt --all --check
cargo fmt --manifest-path fuzz/Cargo.toml --check
cargo-deny --locked check --hide-inclusion-graph bans licenses sources
cargo clippy --workspace --all-targets --all-features --locked -- --deny warnings
# Naming an archive keeps libFuzzer from being compiled, which only linking needs.
CUSTOM_LIBFUZZER_PATH=/nonexistent/libfuzzer.a cargo clippy --manifest-path fuzz/Cargo.toml --examples --locked \
    --target-dir "${CARGO_TARGET_DIR:-target}" -- --deny warnings
RUSTDOCFLAGS='--deny warnings' cargo doc --workspace --all-features --no-deps --locked

files '*.sh' .ci/run systemd/debian image/{python3,sudo} | xargs -0 shellcheck --external-sources --source-path=SCRIPTDIR
files '*.py' | xargs -0 "$TEST_TOOLS_DIR/ruff/bin/ruff" check
files '*.py' | xargs -0 "$TEST_TOOLS_DIR/ruff/bin/ruff" format --check
