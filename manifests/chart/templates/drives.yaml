{{- if include "claimsDrives" . }}
# The settings of `configure`.
apiVersion: v1
kind: ConfigMap
metadata:
  name: spdk-agent-drives
  namespace: {{ .Release.Namespace | quote }}
data:
  {{- range $node, $own := .Values.drives.perNode | default (dict "all" dict) }}
  {{- $drives := omit $.Values.drives "perNode" }}
  {{- range $key, $value := $own }}
  {{- $_ := set $drives $key $value }}
  {{- end }}
  {{- if not (include "namesDrives" $drives) }}
  {{- fail (printf "drives.perNode.%s names no drives: name some, or set its `all`" $node) }}
  {{- end }}
  {{- if and $drives.force (not $drives.confirmDataLoss) }}
  {{- fail "drives.force wipes drives: set drives.confirmDataLoss too" }}
  {{- end }}
  {{- $slots := mul (len ($drives.socketsToUse | default (list 0))) ($drives.nodesPerSocket | default 1) }}
  {{- if lt $slots (len ($.Values.nodeApi.tenants | default list)) }}
  {{- fail "each of nodeApi.tenants needs a slot: raise drives.nodesPerSocket, or add to drives.socketsToUse" }}
  {{- end }}
  {{ printf "%s.toml" $node | quote }}: |
    {{- range $key, $value := omit $drives "all" "confirmDataLoss" }}
    {{- if $value }}
    {{ snakecase $key }} = {{ toJson $value }}
    {{- end }}
    {{- end }}
    {{- if or $drives.blkNames $drives.blkSerials (eq $drives.all "lblk") }}
    lblk = true
    {{- end }}
    {{- if $drives.confirmDataLoss }}
    yes = true
    {{- end }}
  {{- end }}
{{- end }}
