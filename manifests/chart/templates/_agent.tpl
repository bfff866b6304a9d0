{{- define "agentFlags" -}}
{{ include "runFlags" . }}
{{- $hasNodeApi := include "opensNodeApi" . }}
listen: {{ eq .Values.agent.listen "hostIP" | ternary "$(HOST_IP)" .Values.agent.listen | quote }}
ops-port: {{ int .Values.agent.opsPort }}
shutdown-timeout: {{ int .Values.agent.shutdownSeconds }}
host-state-dir: {{ quote .Values.hostPaths.state }}
host-run-dir: {{ quote .Values.hostPaths.run }}
{{- if include "restartsKubelet" . }}
restart-kubelet: true
{{- end }}
{{- if eq .Values.platform "openshift" }}
openshift: true
{{- end }}
{{- if include "preparesHosts" . }}
{{- with .Values.prepare }}
cpu-topology: {{ .cpuTopology }}
skip-kubelet-configuration: {{ .skipKubeletConfiguration }}
reserved-system-cpus: {{ quote .reservedSystemCpus }}
core-isolation: {{ .coreIsolation }}
ubuntu-host: {{ .ubuntuHost }}
openshift-mcp: {{ quote .openshiftMcp }}
max-parallel-node-adds: {{ int .maxParallelNodeAdds }}
{{- end }}
{{- end }}
{{- if $hasNodeApi }}
allowed-namespaces: {{ quote .Release.Namespace }}
{{- with .Values.spdkPods.allowedImages }}
allowed-images: {{ join "," . | quote }}
{{- end }}
pod-pull-policy: {{ .Values.spdkPods.pullPolicy }}
node-api-port: {{ int .Values.nodeApi.port }}
{{- with include "tenants" . }}
tenants: {{ quote . }}
{{- end }}
{{- with .Values.nodeApi.allowedNetworks }}
node-api-allow: {{ join "," . | quote }}
{{- end }}
insecure-node-api: {{ .Values.nodeApi.insecure }}
{{- else }}
no-node-api: true
no-node-api-slice: true
{{- end }}
{{- with .Values.staticInstance.socket }}
spdk-socket: {{ printf "/run/spdk/%s" (base .) | quote }}
rpc-port: {{ int $.Values.staticInstance.port }}
{{- end }}
{{- if ne .Values.tls.provider "none" }}
tls-serve: true
tls-client-auth: {{ .Values.tls.clientAuth }}
tls-certificate: /etc/spdk-agent/proxy-tls/tls.crt
tls-key: /etc/spdk-agent/proxy-tls/tls.key
tls-certificate-authority: /etc/spdk-agent/proxy-tls/ca.crt
{{- if $hasNodeApi }}
node-api-tls-certificate: /etc/spdk-agent/node-api-tls/tls.crt
node-api-tls-key: /etc/spdk-agent/node-api-tls/tls.key
node-api-tls-certificate-authority: /etc/spdk-agent/node-api-tls/ca.crt
{{- end }}
{{- end }}
{{- end }}

{{- define "tenants" -}}
{{- range $number, $tenant := .Values.nodeApi.tenants }}
{{- if $number }},{{ end }}{{ $tenant.name }}={{ int $tenant.port }}
{{- end }}
{{- end }}

{{/* Takes the root and a Secret's name. */}}
{{- define "tlsVolume" -}}
projected:
  defaultMode: 256
  sources:
    - secret: {name: {{ index . 1 | quote }}}
    {{- if eq (index . 0).Values.tls.provider "openshift" }}
    - configMap: {name: spdk-agent-service-ca, items: [{key: service-ca.crt, path: ca.crt}]}
    {{- end }}
{{- end }}
