{{- $namespaces := concat (.Values.controller.remediateNamespaces | default list) (.Values.controller.podRemediatorNamespaces | default list) | uniq }}
{{- if and .Values.controller.enabled $namespaces }}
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
  - {kind: ServiceAccount, name: spdk-agent-controller, namespace: {{ .Release.Namespace | quote }}}
{{- range $namespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: spdk-agent-remediation
  namespace: {{ quote . }}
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
  namespace: {{ quote . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: spdk-agent-remediation}
subjects:
  - {kind: ServiceAccount, name: spdk-agent-controller, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
{{- end }}
