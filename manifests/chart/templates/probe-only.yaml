{{- if .Values.probeOnly.enabled }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: spdk-agent-probe
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "selector" "probe" | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "selector" "probe" | nindent 6 }}
  # Labels outlive the pod, so a gap costs nothing.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 25%}
  template:
    metadata:
      labels: {{- include "selector" "probe" | nindent 8 }}
    spec:
      serviceAccountName: spdk-agent-probe
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- include "podBasics" (list . .Values.probeOnly) | nindent 6 }}
      nodeSelector:
        kubernetes.io/os: linux
      {{- if .Values.agent.enabled }}
      # Wherever the agent does not run.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              {{- range $key, $value := include "storageNodes" . | fromYaml }}
              {{- if eq (toString $value) "*" }}
              - matchExpressions: [{key: {{ quote $key }}, operator: DoesNotExist}]
              {{- else }}
              - matchExpressions: [{key: {{ quote $key }}, operator: NotIn, values: [{{ quote $value }}]}]
              {{- end }}
              {{- end }}
      {{- end }}
      containers:
        - name: agent
          {{- include "image" . | nindent 10 }}
          command: [spdk-agent, run]
          env:
            {{- include "nodeEnv" . | nindent 12 }}
            {{- include "settings" (include "runFlags" .) | nindent 12 }}
            - {name: SPDK_AGENT_PROBE_ONLY, value: "true"}
            - {name: SPDK_AGENT_LISTEN, value: $(HOST_IP)}
            - {name: SPDK_AGENT_RUN_DIR, value: /run/spdk-agent}
            - {name: SPDK_AGENT_OPS_PORT, value: "{{ int .Values.probeOnly.opsPort }}"}
            {{- with .Values.probeOnly.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- include "privileged" . | nindent 10 }}
          {{- include "probes" . | nindent 10 }}
          resources: {{- toYaml .Values.probeOnly.resources | nindent 12 }}
          volumeMounts:
            {{- include "hostMounts" (list . false) | nindent 12 }}
            - {name: own, mountPath: /run/spdk-agent}
      volumes:
        {{- include "nodeVolumes" . | nindent 8 }}
{{- end }}
