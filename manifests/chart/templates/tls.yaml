{{- $tls := .Values.tls }}
{{- if and (include "runsAgent" .) (eq $tls.provider "cert-manager") (not .Values.besideOperator) }}
{{- range $service, $secret := dict "simplyblock-spdk-proxy" $tls.proxySecret "simplyblock-storage-node-api" $tls.nodeApiSecret }}
{{- $name := printf "%s.%s.svc" $service $.Release.Namespace }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ $service }}
  namespace: {{ $.Release.Namespace | quote }}
spec:
  secretName: {{ quote $secret }}
  issuerRef: {group: cert-manager.io, kind: {{ $tls.issuer.kind }}, name: {{ quote $tls.issuer.name }}}
  usages: [digital signature, key encipherment, server auth]
  dnsNames:
    - {{ $name }}
    - {{ $name }}.{{ $tls.clusterDomain }}
    - "*.{{ $name }}"
    - "*.{{ $name }}.{{ $tls.clusterDomain }}"
{{- end }}
{{- end }}
{{- if and (include "runsAgent" .) (eq $tls.provider "openshift") }}
---
# OpenShift writes its service CA into this.
apiVersion: v1
kind: ConfigMap
metadata:
  name: spdk-agent-service-ca
  namespace: {{ .Release.Namespace | quote }}
  annotations:
    service.beta.openshift.io/inject-cabundle: "true"
{{- end }}
