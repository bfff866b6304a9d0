# Generated from the chart by scripts/manifests.sh. Do not edit.
# Apply this with `kubectl --namespace NAME` for each namespace of a PodRemediator or of --remediate-namespaces.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: spdk-agent-remediation
rules:
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get, list]
  - apiGroups: [remediation.medik8s.io]
    resources: [nodehealthchecks]
    verbs: [list, watch]
  - apiGroups: [self-node-remediation.medik8s.io]
    resources: [selfnoderemediations, selfnoderemediationtemplates]
    verbs: [list, watch]
  - apiGroups: [fence-agents-remediation.medik8s.io]
    resources: [fenceagentsremediations, fenceagentsremediationtemplates]
    verbs: [list, watch]
  - apiGroups: [machine-deletion-remediation.medik8s.io]
    resources: [machinedeletionremediations, machinedeletionremediationtemplates]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: spdk-agent-remediation
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: spdk-agent-remediation}
subjects:
  - {kind: ServiceAccount, name: spdk-agent-controller, namespace: "simplyblock"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: spdk-agent-remediation
rules:
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, list, watch, patch, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: spdk-agent-remediation
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: spdk-agent-remediation}
subjects:
  - {kind: ServiceAccount, name: spdk-agent-controller, namespace: "simplyblock"}
