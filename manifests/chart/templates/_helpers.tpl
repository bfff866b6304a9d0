{{/* Objects have fixed names: the control plane dials the Services by theirs, and a host has room for one agent. */}}

{{/* Takes the component. Never add `role`: by that label, the operator finds SPDK pods. */}}
{{- define "selector" -}}
app.kubernetes.io/name: spdk-agent
app.kubernetes.io/component: {{ . }}
{{- end }}

{{- define "image" -}}
{{- with .Values.image -}}
image: {{ if .digest }}{{ printf "%s@%s" .repository .digest | quote }}{{ else }}{{ printf "%s:%s" .repository (.tag | default $.Chart.AppVersion | toString) | quote }}{{ end }}
imagePullPolicy: {{ .pullPolicy }}
{{- end }}
{{- end }}

{{/* Takes the root and the component's values. */}}
{{- define "podBasics" -}}
{{- $root := index . 0 }}{{ $component := index . 1 -}}
enableServiceLinks: false
{{- with $component.priorityClassName }}
priorityClassName: {{ . | quote }}
{{- end }}
{{- with $component.tolerations }}
tolerations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with $root.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Takes a YAML map of flags. As variables, they also reach the commands of `kubectl exec`. */}}
{{- define "settings" -}}
{{- $flags := fromYaml . }}
{{- with $flags.Error }}{{ fail . }}{{ end }}
{{- $lines := list }}
{{- range $flag, $value := $flags }}
{{- $name := printf "SPDK_AGENT_%s" (replace "-" "_" $flag | upper) }}
{{- $lines = append $lines (printf "- {name: %s, value: %s}" $name (quote $value)) }}
{{- end }}
{{- join "\n" $lines }}
{{- end }}

{{- define "logFlags" -}}
log-level: {{ .Values.log.level }}
log-format: {{ .Values.log.format }}
{{- end }}

{{/* The labels of storage workers, as YAML. */}}
{{- define "storageNodes" -}}
{{- $operators := dict "io.simplyblock.storagenodeset" "*" }}
{{- .Values.storageNodes | default (ternary $operators dict (or .Values.besideOperator .Values.hosted false)) | toYaml }}
{{- end }}

{{/* The service account of storage workers' agents. */}}
{{- define "agentAccount" -}}
{{- if .Values.hosted }}simplyblock-storage-node-sa{{ else }}spdk-agent{{ end }}
{{- end }}

{{/* Those below give "true" or nothing. */}}

{{- define "runsAgent" -}}
{{- if and .Values.agent.enabled (not .Values.hosted) }}true{{ end }}
{{- end }}

{{- define "hasOwnAccounts" -}}
{{- if or (not .Values.hosted) .Values.probeOnly.enabled }}true{{ end }}
{{- end }}

{{- define "hasMutualTls" -}}
{{- if and (ne .Values.tls.provider "none") (eq .Values.tls.clientAuth "required") }}true{{ end }}
{{- end }}

{{- define "opensNodeApi" -}}
{{- $isAllowed := or (include "hasMutualTls" .) .Values.nodeApi.allowedNetworks .Values.nodeApi.insecure }}
{{- if and (include "runsAgent" .) (not .Values.besideOperator) $isAllowed }}true{{ end }}
{{- end }}

{{- define "ownsServices" -}}
{{- if and (include "runsAgent" .) (not .Values.besideOperator) .Values.services.create }}true{{ end }}
{{- end }}

{{/* Takes the settings of drives. */}}
{{- define "namesDrives" -}}
{{- if or .pciAllowed .deviceModel .sizeRange .nvmeDevices .blkNames .blkSerials .all }}true{{ end }}
{{- end }}

{{- define "claimsDrives" -}}
{{- if or (include "namesDrives" .Values.drives) .Values.drives.perNode }}true{{ end }}
{{- end }}

{{- define "preparesHosts" -}}
{{- with .Values.prepare }}{{ if or .cpuTopology .coreIsolation .ubuntuHost }}true{{ end }}{{ end }}
{{- end }}

{{- define "joinsMachinePools" -}}
{{- if and (eq .Values.platform "openshift") (include "preparesHosts" .) }}
{{- with .Values.prepare }}{{ if ternary (not .skipKubeletConfiguration) .coreIsolation .cpuTopology }}true{{ end }}{{ end }}
{{- end }}
{{- end }}

{{/* Talos lets no pod load a module, and has no systemd. */}}

{{- define "loadsModules" -}}
{{- if and .Values.loadModules (ne .Values.platform "talos") }}true{{ end }}
{{- end }}

{{- define "restartsKubelet" -}}
{{- if and (include "claimsDrives" .) (ne .Values.platform "talos") }}true{{ end }}
{{- end }}
