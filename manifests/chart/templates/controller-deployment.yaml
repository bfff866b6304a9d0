{{- if .Values.controller.enabled }}
{{- $controller := .Values.controller }}
{{- $selector := list }}
{{- range $key, $value := include "storageNodes" . | fromYaml }}
{{- $selector = append $selector (eq (toString $value) "*" | ternary $key (printf "%s=%v" $key $value)) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: spdk-agent-controller
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "selector" "controller" | nindent 4 }}
spec:
  replicas: {{ int $controller.replicas }}
  selector:
    matchLabels: {{- include "selector" "controller" | nindent 6 }}
  # The leader is not ready while it cannot remediate, which must not hold up its replacement.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 1}
  template:
    metadata:
      labels: {{- include "selector" "controller" | nindent 8 }}
    spec:
      serviceAccountName: spdk-agent-controller
      {{- include "podBasics" (list . $controller) | nindent 6 }}
      nodeSelector: {{- toYaml $controller.nodeSelector | nindent 8 }}
      # Its work begins when a node dies.
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "selector" "controller" | nindent 20 }}
      securityContext:
        runAsNonRoot: true
        {{- /* OpenShift picks the user itself. */}}
        {{- if ne .Values.platform "openshift" }}
        runAsUser: 65532
        runAsGroup: 65532
        {{- end }}
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: controller
          {{- include "image" . | nindent 10 }}
          command: [spdk-agent, controller]
          args:
            - --listen=$(POD_IP)
            - --ops-port=9422
            - {{ printf "--storage-selector=%s" (join "," $selector) | quote }}
            {{- with $controller.remediateNamespaces }}
            - --remediate-namespaces={{ join "," . }}
            - --dry-run={{ $controller.dryRun }}
            - --max-unhealthy-nodes={{ int $controller.maxUnhealthyNodes }}
            {{- end }}
            {{- range $controller.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            {{- include "settings" (include "logFlags" .) | nindent 12 }}
          ports:
            - {name: ops, containerPort: 9422}
          readinessProbe:
            httpGet: {path: /readyz, port: ops}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /livez, port: ops}
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{- toYaml $controller.resources | nindent 12 }}
{{- end }}
