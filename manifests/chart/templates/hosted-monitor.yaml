{{- if and .Values.hosted .Values.podMonitor.enabled }}
{{- $hosts := dict "([^:]+)" "${1}" "(.*:.*)" "[${1}]" }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: spdk-agent-hosted
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "selector" "agent" | fromYaml) .Values.podMonitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchExpressions: [{key: app, operator: In, values: [storage-node, storage-node-restart]}]
  podMetricsEndpoints:
    - path: /metrics
      interval: {{ .Values.podMonitor.interval }}
      relabelings:
        - {action: keep, sourceLabels: [__meta_kubernetes_pod_container_name], regex: s-node-api-container}
        # The pods declare no port.
        {{- range $address, $host := $hosts }}
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_ip]
          regex: {{ quote $address }}
          targetLabel: __address__
          replacement: "{{ $host }}:{{ int $.Values.agent.opsPort }}"
        {{- end }}
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: instance}
        - {action: replace, targetLabel: job, replacement: spdk-agent}
        - {action: labeldrop, regex: pod}
{{- if eq .Values.tls.provider "none" }}
---
# Each sidecar counts its own calls, and shows them on its RPC port.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: spdk-agent-sidecars
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "selector" "sidecar" | fromYaml) .Values.podMonitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {role: simplyblock-storage-node}
  podMetricsEndpoints:
    - path: /_meta/metrics
      interval: {{ .Values.podMonitor.interval }}
      relabelings:
        - {action: keep, sourceLabels: [__meta_kubernetes_pod_container_name], regex: spdk-proxy-container}
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_label_app], regex: "spdk-app-(.+)", targetLabel: port}
        {{- range $address, $host := $hosts }}
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_ip, port]
          regex: "{{ $address }};(.+)"
          targetLabel: __address__
          replacement: "{{ $host }}:${2}"
        {{- end }}
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: instance}
        - {action: replace, targetLabel: job, replacement: spdk-agent-sidecar}
      # The agent reports the instance's state.
      metricRelabelings:
        - {action: keep, sourceLabels: [__name__], regex: "spdk_proxy_.*"}
{{- end }}
{{- end }}
