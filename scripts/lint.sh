#!/usr/bin/env bash
# Checks the format, lints and documentation of all code. Any warning is a failure.
# shellcheck source=lib.sh
source "$(dirname "$0")/lib.sh"

# files PATTERN...: the repository's files that match, committed or not.
files() {
    git ls-files -z --cached --others --exclude-standard -- "$@"
}

need_programs shellcheck
need_venv ruff 'ruff==0.14.*'

cargo fmt --all --check
cargo clippy --workspace --all-targets --all-features --locked -- --deny warnings
RUSTDOCFLAGS='--deny warnings' cargo doc --workspace --all-features --no-deps --locked

files '*.sh' .ci/run systemd/debian image/{python3,sudo} | xargs -0 shellcheck --external-sources --source-path=SCRIPTDIR
files '*.py' | xargs -0 "$TEST_TOOLS_DIR/ruff/bin/ruff" check
files '*.py' | xargs -0 "$TEST_TOOLS_DIR/ruff/bin/ruff" format --check
