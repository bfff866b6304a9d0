{{- if include "ownsServices" . }}
# The headless Services under which workers have their names. They have no selector: each agent
# writes its own EndpointSlices. Leave this file out beside simplyblock's operator, which owns them.
apiVersion: v1
kind: Service
metadata:
  name: simplyblock-spdk-proxy
  namespace: {{ .Release.Namespace | quote }}
  annotations: {{- include "serviceAnnotations" (list . .Values.tls.proxySecret) | nindent 4 }}
spec:
  clusterIP: None
---
apiVersion: v1
kind: Service
metadata:
  name: simplyblock-storage-node-api
  namespace: {{ .Release.Namespace | quote }}
  annotations: {{- include "serviceAnnotations" (list . .Values.tls.nodeApiSecret) | nindent 4 }}
spec:
  clusterIP: None
  ports:
    {{- range $number, $tenant := .Values.nodeApi.tenants | default (list .Values.nodeApi) }}
    - name: api{{ if $number }}-{{ int $tenant.port }}{{ end }}
      port: {{ int $tenant.port }}
      protocol: TCP
    {{- end }}
{{- end }}

{{- define "serviceAnnotations" -}}
# SPDK outlives an uninstall, and so do its names.
helm.sh/resource-policy: keep
{{- if eq (index . 0).Values.tls.provider "openshift" }}
service.beta.openshift.io/serving-cert-secret-name: {{ index . 1 | quote }}
{{- end }}
{{- end }}
