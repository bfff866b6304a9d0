# Generated from the chart by scripts/manifests.sh. Do not edit.
---
# What the agent may do. RBAC cannot say "on its own Node only": admission-policy.yaml does.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: spdk-agent
  namespace: "simplyblock"
---
# For `run --probe-only`, which only labels its Node.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: spdk-agent-probe
  namespace: "simplyblock"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: spdk-agent-labels
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  # For `doctor`.
  - apiGroups: [storage.k8s.io]
    resources: [csinodes]
    verbs: [get]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [list]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: spdk-agent
rules:
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  # To learn which version is stored, and to notice an upgrade without polling.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      - storageclusters.storage.simplyblock.io
      - storagenodes.storage.simplyblock.io
      - storagenodesets.storage.simplyblock.io
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: spdk-agent-labels
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: spdk-agent-labels}
subjects:
  - {kind: ServiceAccount, name: spdk-agent, namespace: "simplyblock"}
  - {kind: ServiceAccount, name: spdk-agent-probe, namespace: "simplyblock"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: spdk-agent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: spdk-agent}
subjects:
  - {kind: ServiceAccount, name: spdk-agent, namespace: "simplyblock"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: spdk-agent
  namespace: "simplyblock"
rules:
  # `delete` is for `cleanup`. Some clusters also ask for it when an object gets a new owner.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [node-agent.storage.simplyblock.io]
    resources: [storageagents]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [node-agent.storage.simplyblock.io]
    resources: [storageagents/status]
    verbs: [patch]
  - apiGroups: [storage.simplyblock.io]
    resources: [storageclusters, storagenodes, storagenodesets]
    verbs: [get, list, watch]
  # For `doctor`.
  - apiGroups: [""]
    resources: [services]
    verbs: [get]
---
# Events about a Node have to be in the namespace `default`.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: spdk-agent-events
  namespace: default
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: spdk-agent
  namespace: "simplyblock"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: spdk-agent}
subjects:
  - {kind: ServiceAccount, name: spdk-agent, namespace: "simplyblock"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: spdk-agent-events
  namespace: default
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: spdk-agent-events}
subjects:
  - {kind: ServiceAccount, name: spdk-agent, namespace: "simplyblock"}
  - {kind: ServiceAccount, name: spdk-agent-probe, namespace: "simplyblock"}
