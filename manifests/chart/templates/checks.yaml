{{- /* What values.schema.json cannot say in plain words. */}}
{{- $storageNodes := include "storageNodes" . | fromYaml }}
{{- if and .Values.hosted (or .Values.besideOperator (include "claimsDrives" .) .Values.staticInstance.socket .Values.nodeApi.allowedNetworks .Values.nodeApi.insecure) }}
  {{- fail "with hosted, simplyblock's DaemonSet runs the agent: leave besideOperator, drives, nodeApi and staticInstance unset" }}
{{- end }}
{{- if include "claimsDrives" . }}
  {{- if .Values.besideOperator }}
    {{- fail "with besideOperator, the operator configures the drives: name none in drives" }}
  {{- else if not .Values.agent.enabled }}
    {{- fail "drives are named, but agent.enabled is false" }}
  {{- else if not $storageNodes }}
    {{- fail "drives would be claimed on every node: set storageNodes to the labels of the storage workers" }}
  {{- end }}
{{- end }}
{{- if and (include "preparesHosts" .) (not (include "claimsDrives" .)) }}
  {{- fail "prepare is for workers whose drives this chart claims: name some in drives" }}
{{- end }}
{{- if and .Values.besideOperator (or .Values.nodeApi.allowedNetworks .Values.nodeApi.insecure) }}
  {{- fail "with besideOperator, the operator's DaemonSet serves the node API: leave nodeApi unset" }}
{{- end }}
{{- with .Values.nodeApi.tenants }}
  {{- $names := dict }}
  {{- $ports := dict }}
  {{- range . }}
    {{- $_ := set $names .name true }}
    {{- $_ := set $ports (toString (int .port)) true }}
  {{- end }}
  {{- if not (include "claimsDrives" $) }}
    {{- fail "nodeApi.tenants divide the drives that this chart claims: name some in drives" }}
  {{- else if lt (min (len $names) (len $ports)) (len .) }}
    {{- fail "each of nodeApi.tenants needs a name and a port of its own" }}
  {{- end }}
{{- end }}
{{- if and .Values.probeOnly.enabled .Values.agent.enabled (not $storageNodes) }}
  {{- fail "probeOnly runs where the agent does not: set storageNodes, or agent.enabled=false" }}
{{- end }}
{{- if and .Values.staticInstance.socket (not .Values.staticInstance.credentialsSecret) }}
  {{- fail "staticInstance.socket needs staticInstance.credentialsSecret" }}
{{- end }}
{{- if hasKey .Values.agent.podLabels "role" }}
  {{- fail "agent.podLabels must not have `role`: by that label, simplyblock finds SPDK pods" }}
{{- end }}
{{- if and (not .Values.controller.dryRun) (not .Values.controller.remediateNamespaces) }}
  {{- fail "controller.dryRun=false needs controller.remediateNamespaces" }}
{{- end }}
{{- if and (eq .Values.tls.provider "openshift") (eq .Values.tls.clientAuth "required") (not .Values.besideOperator) (not .Values.hosted) }}
  {{- fail "OpenShift issues no client certificates: set tls.clientAuth=optional and nodeApi.allowedNetworks" }}
{{- end }}
