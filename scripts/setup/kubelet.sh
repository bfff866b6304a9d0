#!/usr/bin/env bash
# What a kubelet needs to run pods, and buildah for their images. tests/src/kubelet runs them.
# The kubelet and the scheduler themselves come with the control plane.
# shellcheck source=../lib.sh
source "$(dirname "$0")/../lib.sh"

if ((EUID != 0)); then
    echo "warning: only root can run a kubelet, so its tests will be skipped" >&2
    exit
fi
need_programs containerd ctr:containerd runc buildah busybox:busybox-static \
    unshare:util-linux strip:binutils /usr/lib/cni/loopback:containernetworking-plugins
