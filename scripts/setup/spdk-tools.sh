#!/usr/bin/env bash
# SPDK's own rpc.py and spdkcli, which the tests point at the agent.
# shellcheck source=../lib.sh
source "$(dirname "$0")/../lib.sh"

need_venv spdk-tools 'spdk[cli]==26.9'
