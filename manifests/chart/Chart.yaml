apiVersion: v2
name: spdk-agent
description: The node agent for SPDK storage workers
type: application
version: 0.1.0
appVersion: 0.1.0
# For the admission policy, and for tokens that name their Node.
kubeVersion: ">=1.30.0-0"
keywords: [spdk, storage, nvme, simplyblock]
