{{- if .Values.spdkPods.disruptionBudget }}
# No SPDK pod is evicted while it runs. Shutting its storage node down deletes it, and a drain goes on.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: spdk-agent-spdk-pods
  namespace: {{ .Release.Namespace | quote }}
spec:
  maxUnavailable: 0
  selector:
    matchLabels: {role: simplyblock-storage-node}
    # simplyblock's operator selects by one of these labels, and a pod with two budgets fails every drain.
    matchExpressions:
      - {key: simplyblock.io/drain-node, operator: DoesNotExist}
      - {key: storage.simplyblock.io/maintenance-worker, operator: DoesNotExist}
{{- end }}
