#!/usr/bin/env bash
# A Kubernetes control plane, CoreDNS and the usual clients, from conda-forge. tests/src/cluster runs them.
# shellcheck source=../lib.sh
source "$(dirname "$0")/../lib.sh"

need_conda kubernetes kubernetes-{server,client,node}=1.34 etcd=3.4.16 coredns kubernetes-helm kustomize
# The bus over which the agent restarts the kubelet.
need_programs dbus-daemon
