{{- if and (eq .Values.platform "openshift") (include "hasOwnAccounts" .) }}
# For these accounts, and not for the whole namespace. The controller needs none.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: spdk-agent-privileged
  namespace: {{ .Release.Namespace | quote }}
rules:
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [privileged]
    verbs: [use]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: spdk-agent-privileged
  namespace: {{ .Release.Namespace | quote }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: spdk-agent-privileged}
subjects:
  {{- if include "runsAgent" . }}
  - {kind: ServiceAccount, name: spdk-agent, namespace: {{ .Release.Namespace | quote }}}
  {{- end }}
  {{- if .Values.probeOnly.enabled }}
  - {kind: ServiceAccount, name: spdk-agent-probe, namespace: {{ .Release.Namespace | quote }}}
  {{- end }}
  {{- if include "opensNodeApi" . }}
  - {kind: ServiceAccount, name: simplyblock-storage-node-sa, namespace: {{ .Release.Namespace | quote }}}
  {{- end }}
{{- end }}
{{- if include "joinsMachinePools" . }}
---
# Whoever may write these is root on every node, so only `prepare` asks for them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: spdk-agent-machine-pools
rules:
  - apiGroups: [machineconfiguration.openshift.io]
    resources: [machineconfigs, machineconfigpools, kubeletconfigs]
    verbs: [get, list, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: spdk-agent-machine-pools
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: spdk-agent-machine-pools}
subjects:
  - {kind: ServiceAccount, name: spdk-agent, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
