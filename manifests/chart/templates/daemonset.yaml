{{- if include "runsAgent" . }}
{{- $agent := .Values.agent }}
{{- $claimsDrives := include "claimsDrives" . }}
{{- $hasTls := ne .Values.tls.provider "none" }}
{{- $hasNodeApi := include "opensNodeApi" . }}
{{- $static := .Values.staticInstance }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: spdk-agent
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "selector" "agent" | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "selector" "agent" | nindent 6 }}
  # The new pod starts beside the old one and takes its sockets. So the pod declares no ports:
  # the scheduler would keep the two apart.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  minReadySeconds: {{ int $agent.minReadySeconds }}
  template:
    metadata:
      labels: {{- merge (include "selector" "agent" | fromYaml) $agent.podLabels | toYaml | nindent 8 }}
      annotations:
        kubectl.kubernetes.io/default-container: agent
        {{- if $claimsDrives }}
        checksum/drives: {{ toJson .Values.drives | sha256sum | quote }}
        {{- end }}
        {{- with $agent.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: spdk-agent
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      terminationGracePeriodSeconds: {{ add $agent.shutdownSeconds 5 }}
      {{- include "podBasics" (list . $agent) | nindent 6 }}
      nodeSelector:
        kubernetes.io/os: linux
      {{- with include "storageNodes" . | fromYaml }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  {{- range $key, $value := . }}
                  {{- if eq (toString $value) "*" }}
                  - {key: {{ quote $key }}, operator: Exists}
                  {{- else }}
                  - {key: {{ quote $key }}, operator: In, values: [{{ quote $value }}]}
                  {{- end }}
                  {{- end }}
      {{- end }}
      {{- if $claimsDrives }}
      initContainers:
        - name: configure
          {{- include "image" . | nindent 10 }}
          command: [spdk-agent, configure]
          args:
            - --config=/etc/spdk-agent/drives/{{ if .Values.drives.perNode }}$(NODE_NAME){{ else }}all{{ end }}.toml
          env:
            {{- include "nodeEnv" . | nindent 12 }}
            {{- with include "tenants" . }}
            - {name: SPDK_AGENT_TENANTS, value: {{ quote . }}}
            {{- end }}
            {{- if not (include "loadsModules" .) }}
            - {name: SPDK_AGENT_NO_LOAD_DRIVERS, value: "true"}
            {{- end }}
            {{- with $agent.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- include "privileged" . | nindent 10 }}
          resources: {{- toYaml $agent.resources | nindent 12 }}
          volumeMounts:
            {{- include "hostMounts" (list . true) | nindent 12 }}
            - {name: state, mountPath: /etc/simplyblock}
            - {name: run, mountPath: /var/run/simplyblock}
            - {name: drives, mountPath: /etc/spdk-agent/drives, readOnly: true}
      {{- end }}
      containers:
        - name: agent
          {{- include "image" . | nindent 10 }}
          command: [spdk-agent, run]
          {{- with $agent.extraArgs }}
          args: {{- toYaml . | nindent 12 }}
          {{- end }}
          env:
            {{- include "nodeEnv" . | nindent 12 }}
            {{- include "settings" (include "agentFlags" .) | nindent 12 }}
            {{- if $static.socket }}
            - name: RPC_USERNAME
              valueFrom: {secretKeyRef: {name: {{ quote $static.credentialsSecret }}, key: username}}
            - name: RPC_PASSWORD
              valueFrom: {secretKeyRef: {name: {{ quote $static.credentialsSecret }}, key: password}}
            - name: RPC_PREVIOUS_PASSWORD
              valueFrom: {secretKeyRef: {name: {{ quote $static.credentialsSecret }}, key: previousPassword, optional: true}}
            {{- end }}
            {{- with $agent.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- include "privileged" . | nindent 10 }}
          {{- include "probes" . | nindent 10 }}
          resources: {{- toYaml $agent.resources | nindent 12 }}
          volumeMounts:
            {{- include "hostMounts" (list . $claimsDrives) | nindent 12 }}
            - {name: own, mountPath: /run/spdk-agent}
            - {name: state, mountPath: /etc/simplyblock}
            - {name: run, mountPath: /var/run/simplyblock}
            {{- if include "restartsKubelet" . }}
            - {name: host-dbus, mountPath: /run/dbus, readOnly: true}
            {{- end }}
            {{- if $static.socket }}
            - {name: spdk, mountPath: /run/spdk}
            {{- end }}
            {{- if $hasTls }}
            - {name: proxy-tls, mountPath: /etc/spdk-agent/proxy-tls, readOnly: true}
            {{- if $hasNodeApi }}
            - {name: node-api-tls, mountPath: /etc/spdk-agent/node-api-tls, readOnly: true}
            {{- end }}
            {{- end }}
      volumes:
        {{- include "nodeVolumes" . | nindent 8 }}
        - {name: state, hostPath: {path: {{ quote .Values.hostPaths.state }}, type: DirectoryOrCreate}}
        - {name: run, hostPath: {path: {{ quote .Values.hostPaths.run }}, type: DirectoryOrCreate}}
        {{- if include "restartsKubelet" . }}
        - {name: host-dbus, hostPath: {path: /run/dbus}}
        {{- end }}
        {{- if $static.socket }}
        - {name: spdk, hostPath: {path: {{ dir $static.socket | quote }}, type: DirectoryOrCreate}}
        {{- end }}
        {{- if $claimsDrives }}
        - {name: drives, configMap: {name: spdk-agent-drives}}
        {{- end }}
        {{- if $hasTls }}
        - name: proxy-tls
          {{- include "tlsVolume" (list . .Values.tls.proxySecret) | nindent 10 }}
        {{- if $hasNodeApi }}
        - name: node-api-tls
          {{- include "tlsVolume" (list . .Values.tls.nodeApiSecret) | nindent 10 }}
        {{- end }}
        {{- end }}
{{- end }}
