{{/* What the agent's pod and the probe-only pod share. */}}

{{- define "runFlags" -}}
health-socket: /run/spdk-agent/health.sock
load-modules: {{ include "loadsModules" . | default false }}
{{ include "logFlags" . }}
{{- end }}

{{- define "nodeEnv" -}}
- name: NODE_NAME
  valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
- name: HOST_IP
  valueFrom: {fieldRef: {fieldPath: status.hostIP}}
- {name: SPDK_AGENT_HOST_ROOT, value: /host}
{{- end }}

{{/* It lists no capability: on Talos, naming SYS_MODULE keeps a container from starting. */}}
{{- define "privileged" -}}
securityContext: {privileged: true, runAsUser: 0, readOnlyRootFilesystem: true}
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{/* During an update two pods share the ops port, so each is asked over a socket of its own. */}}
{{- define "probes" -}}
startupProbe:
  exec: {command: [spdk-agent, health, --live]}
  periodSeconds: 2
  timeoutSeconds: 10
  # A successor waits for the changes that its predecessor has in flight.
  failureThreshold: 300
readinessProbe:
  exec: {command: [spdk-agent, health]}
  periodSeconds: 10
  timeoutSeconds: 10
livenessProbe:
  exec: {command: [spdk-agent, health, --live]}
  periodSeconds: 20
  timeoutSeconds: 10
{{- end }}

{{/* Takes the root, and whether the pod may change drives. */}}
{{- define "hostMounts" -}}
{{- $root := index . 0 }}{{ $readOnly := not (index . 1) -}}
- {name: host-proc, mountPath: /host/proc, readOnly: true}
- {name: host-sys, mountPath: /host/sys, readOnly: {{ $readOnly }}}
- {name: host-dev, mountPath: /host/dev, readOnly: {{ $readOnly }}}
- {name: host-etc, mountPath: /host/etc, readOnly: true}
- {name: host-lib, mountPath: /host/lib, readOnly: true}
{{- if include "loadsModules" $root }}
# modprobe follows absolute links here, such as those in weak-updates.
- {name: host-modules, mountPath: /lib/modules, readOnly: true}
{{- end }}
{{- if ne $root.Values.platform "talos" }}
- {name: host-boot, mountPath: /host/boot, readOnly: true}
{{- end }}
{{- end }}

{{- define "nodeVolumes" -}}
- {name: own, emptyDir: {medium: Memory, sizeLimit: 1Mi}}
- {name: host-proc, hostPath: {path: /proc, type: Directory}}
- {name: host-sys, hostPath: {path: /sys, type: Directory}}
- {name: host-dev, hostPath: {path: /dev, type: Directory}}
# Whole, since a host may lack /etc/nvme or a modprobe.d, and may not let them be made.
- {name: host-etc, hostPath: {path: /etc, type: Directory}}
- {name: host-lib, hostPath: {path: /lib}}
{{- if include "loadsModules" . }}
- {name: host-modules, hostPath: {path: /lib/modules}}
{{- end }}
{{- if ne .Values.platform "talos" }}
- {name: host-boot, hostPath: {path: /boot}}
{{- end }}
{{- end }}
