#!/usr/bin/env bash
# A Kubernetes control plane, CoreDNS and the usual clients, from conda-forge. tests/src/cluster runs them.
# shellcheck source=../lib.sh
source "$(dirname "$0")/../lib.sh"

packages=(kubernetes-{server,client,node}"=1.34" etcd=3.4.16 coredns kubernetes-helm kustomize)
prefix=$TEST_TOOLS_DIR/kubernetes
# Written last, so that an interrupted or outdated install is done again.
stamp=$prefix/packages

if [[ -f $stamp && $(<"$stamp") == "${packages[*]}" ]]; then
    exit
fi
command -v micromamba >/dev/null || die "please install micromamba, which fetches ${packages[*]}"
echo "Installing ${packages[*]} in $prefix"
rm -rf "$prefix"
micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "${packages[@]}"
echo "${packages[*]}" >"$stamp"
