{{- if .Values.podMonitor.enabled }}
{{- if include "hasOwnAccounts" . }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: spdk-agent
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "selector" "agent" | fromYaml) .Values.podMonitor.labels | toYaml | nindent 4 }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {app.kubernetes.io/name: spdk-agent}
    matchExpressions: [{key: app.kubernetes.io/component, operator: In, values: [agent, probe]}]
  podMetricsEndpoints:
    - path: /metrics
      interval: {{ .Values.podMonitor.interval }}
      relabelings:
        - {action: keep, sourceLabels: [__meta_kubernetes_pod_container_name], regex: agent}
        # The pods declare no port.
        {{- range $component, $port := dict "agent" .Values.agent.opsPort "probe" .Values.probeOnly.opsPort }}
        {{- range $address, $host := dict "([^:]+)" "${1}" "(.*:.*)" "[${1}]" }}
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component, __meta_kubernetes_pod_ip]
          regex: "{{ $component }};{{ $address }}"
          targetLabel: __address__
          replacement: "{{ $host }}:{{ int $port }}"
        {{- end }}
        {{- end }}
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: instance}
        # During an update two pods share that address. Without their names they are one target.
        - {action: labeldrop, regex: pod}
{{- end }}
{{- if .Values.controller.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: spdk-agent-controller
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "selector" "controller" | fromYaml) .Values.podMonitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "selector" "controller" | nindent 6 }}
  podMetricsEndpoints:
    - port: ops
      path: /metrics
      interval: {{ .Values.podMonitor.interval }}
      relabelings:
        - {action: replace, targetLabel: job, replacement: spdk-agent-controller}
{{- end }}
{{- end }}
