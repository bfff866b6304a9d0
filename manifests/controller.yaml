# Generated from the chart by scripts/manifests.sh. Do not edit.
---
# What `spdk-agent controller` needs to notice silent agents. Remediation needs controller-remediation.yaml too.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: spdk-agent-controller
  namespace: "simplyblock"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: spdk-agent-controller
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  # To learn which version of StorageNodes is stored.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [storagenodes.storage.simplyblock.io]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: spdk-agent-controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: spdk-agent-controller}
subjects:
  - {kind: ServiceAccount, name: spdk-agent-controller, namespace: "simplyblock"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: spdk-agent-controller
  namespace: "simplyblock"
rules:
  # The agents' Leases, and the leader's, which is the only one that it creates.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, delete]
  - apiGroups: [node-agent.storage.simplyblock.io]
    resources: [storageagents]
    verbs: [get, list, watch, delete]
  - apiGroups: [node-agent.storage.simplyblock.io]
    resources: [storageagents/status]
    verbs: [patch]
  - apiGroups: [storage.simplyblock.io]
    resources: [storagenodes]
    verbs: [list, watch]
  # It patches only their finalizer and their status.
  - apiGroups: [node-agent.storage.simplyblock.io]
    resources: [podremediators]
    verbs: [list, watch, patch]
  - apiGroups: [node-agent.storage.simplyblock.io]
    resources: [podremediators/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
# Events about a Node have to be in the namespace `default`.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: spdk-agent-controller-events
  namespace: default
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: spdk-agent-controller
  namespace: "simplyblock"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: spdk-agent-controller}
subjects:
  - {kind: ServiceAccount, name: spdk-agent-controller, namespace: "simplyblock"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: spdk-agent-controller-events
  namespace: default
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: spdk-agent-controller-events}
subjects:
  - {kind: ServiceAccount, name: spdk-agent-controller, namespace: "simplyblock"}
