# shellcheck shell=bash
# What the scripts share. Sourcing it moves to the repository's root.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

TEST_TOOLS_DIR=$(realpath --canonicalize-missing "${TEST_TOOLS_DIR:-target/tools}")
export TEST_TOOLS_DIR

# `ip` is outside an ordinary user's PATH on some distributions.
PATH=$PATH:/usr/sbin:/sbin

die() {
    echo "error: $*" >&2
    exit 1
}

# apt_install PACKAGE...: installs Debian packages as root, and otherwise asks for them.
apt_install() {
    if ((EUID != 0)) || ! command -v apt-get >/dev/null; then
        die "please install these packages, or their like on your distribution: $*"
    fi
    # A package enables and starts its services through these programs. Here they do nothing.
    local idle=$TEST_TOOLS_DIR/no-services program
    mkdir -p "$idle"
    for program in deb-systemd-{helper,invoke} {invoke,update}-rc.d; do
        ln -sf /bin/true "$idle/$program"
    done
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends \
        -o DPkg::Path="$idle:/usr/sbin:/usr/bin:/sbin:/bin" "$@"
}

# need_programs PROGRAM[:PACKAGE]...: installs the package of each program that is missing.
need_programs() {
    local entry missing=()
    for entry; do
        command -v "${entry%:*}" >/dev/null || missing+=("${entry#*:}")
    done
    ((${#missing[@]} == 0)) || apt_install "${missing[@]}"
}

# need_venv NAME REQUIREMENT...: keeps a Python environment with these in the tools folder.
need_venv() {
    local venv=$TEST_TOOLS_DIR/$1
    shift
    # Written last, so that an interrupted or outdated install is done again.
    local stamp=$venv/requirements
    if [[ -f $stamp && $(<"$stamp") == "$*" && -x $venv/bin/python ]]; then
        return
    fi
    python3 -c 'import ensurepip' 2>/dev/null || apt_install python3-venv
    echo "Installing $* in $venv"
    python3 -m venv --clear "$venv"
    "$venv/bin/pip" install --quiet --disable-pip-version-check "$@"
    echo "$*" >"$stamp"
}

# need_conda NAME PACKAGE...: keeps these programs of conda-forge in the tools folder.
need_conda() {
    local prefix=$TEST_TOOLS_DIR/$1
    shift
    # Written last, so that an interrupted or outdated install is done again.
    local stamp=$prefix/packages
    if [[ -f $stamp && $(<"$stamp") == "$*" ]]; then
        return
    fi
    command -v micromamba >/dev/null || die "please install micromamba, which fetches $*"
    echo "Installing $* in $prefix"
    rm -rf "$prefix"
    micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@"
    echo "$*" >"$stamp"
}
