{{- if and (include "opensNodeApi" .) .Values.spdkPods.createServiceAccount }}
# SPDK pods run as this. It has no rights, but for OpenShift's SCC.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: simplyblock-storage-node-sa
  namespace: {{ .Release.Namespace | quote }}
automountServiceAccountToken: false
{{- end }}
