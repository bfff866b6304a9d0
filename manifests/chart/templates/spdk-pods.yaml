{{- if or (include "opensNodeApi" .) (include "claimsDrives" .) }}
# Lets an agent start and kill SPDK: it may create and delete SPDK pods on its own Node, and no others.
# Leave this file out where simplyblock's own node API starts SPDK.
#
# An SPDK pod that the agent cannot see would count as dead, in whichever namespace it is. If all of
# them are in the agent's, this role and its binding can go.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: spdk-agent-pods
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: spdk-agent-pods
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: spdk-agent-pods}
subjects:
  - {kind: ServiceAccount, name: spdk-agent, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
{{- if and (include "opensNodeApi" .) .Values.admissionPolicy.create }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: spdk-agent-pods
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: ["*"]
        resources: [pods]
        operations: [CREATE, DELETE]
  matchConditions:
    - name: is-an-agent
      expression: request.userInfo.username.matches('^system:serviceaccount:{{ .Release.Namespace }}:spdk-agent(-probe)?$')
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][0].orValue('')
    - name: pod
      expression: "object == null ? oldObject : object"
    - name: shipsLogs
      expression: variables.pod.metadata.name.startsWith('simplyblock-fluentd-')
    - name: containers
      expression: object.spec.containers + object.spec.?initContainers.orValue([])
  validations:
    - message: an agent may create and delete pods only on the Node that its own pod runs on
      reason: Forbidden
      expression: variables.node != '' && variables.pod.spec.?nodeName.orValue('') == variables.node
    - message: an agent may create and delete only pods named snode-spdk-pod-<port>-<cluster>, and their log shippers
      reason: Forbidden
      expression: variables.pod.metadata.name.matches('^(snode-spdk-pod|simplyblock-fluentd)-[0-9]{1,5}(-[a-z0-9-]{1,6})?$')
    - message: an SPDK pod has the labels app=spdk-app-<port> and role=simplyblock-storage-node
      reason: Forbidden
      expression: >-
        object == null || variables.shipsLogs ||
        (object.metadata.?labels[?'role'].orValue('') == 'simplyblock-storage-node' &&
          object.metadata.?labels[?'app'].orValue('') == 'spdk-app-' + object.metadata.name.split('-')[3])
    - message: a log shipper has only the label app=simplyblock-fluentd-app-<port>
      reason: Forbidden
      expression: >-
        object == null || !variables.shipsLogs ||
        object.metadata.?labels.orValue({}) == {'app': 'simplyblock-fluentd-app-' + object.metadata.name.split('-')[2]}
    # The pod is privileged, which gives away its Node. It must give away nothing more.
    - message: an SPDK pod may have no token, Secret or claimed volume
      reason: Forbidden
      expression: >-
        object == null ||
        (object.spec.?volumes.orValue([]).all(v,
            has(v.hostPath) || has(v.emptyDir) || has(v.configMap) || has(v.downwardAPI)) &&
          variables.containers.all(c,
            c.?envFrom.orValue([]).all(source, !has(source.secretRef)) &&
            c.?env.orValue([]).all(e, !e.?valueFrom.?secretKeyRef.hasValue())))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: spdk-agent-pods
spec:
  policyName: spdk-agent-pods
  validationActions: [Deny]
{{- end }}
{{- if include "opensNodeApi" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: spdk-agent-pods
  namespace: {{ .Release.Namespace | quote }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: spdk-agent-pods
  namespace: {{ .Release.Namespace | quote }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: spdk-agent-pods}
subjects:
  - {kind: ServiceAccount, name: spdk-agent, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
