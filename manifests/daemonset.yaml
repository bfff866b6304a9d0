# Generated from the chart by scripts/manifests.sh. Do not edit.
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: spdk-agent
  namespace: "simplyblock"
  labels:
    app.kubernetes.io/name: spdk-agent
    app.kubernetes.io/component: agent
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: spdk-agent
      app.kubernetes.io/component: agent
  # The new pod starts beside the old one and takes its sockets. So the pod declares no ports:
  # the scheduler would keep the two apart.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  minReadySeconds: 10
  template:
    metadata:
      labels:
        app.kubernetes.io/component: agent
        app.kubernetes.io/name: spdk-agent
      annotations:
        kubectl.kubernetes.io/default-container: agent
    spec:
      serviceAccountName: spdk-agent
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      terminationGracePeriodSeconds: 305
      enableServiceLinks: false
      priorityClassName: "system-node-critical"
      tolerations:
        - key: node.kubernetes.io/out-of-service
          operator: Exists
      nodeSelector:
        kubernetes.io/os: linux
      containers:
        - name: agent
          image: "spdk-agent:0.1.0"
          imagePullPolicy: IfNotPresent
          command: [spdk-agent, run]
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: HOST_IP
              valueFrom: {fieldRef: {fieldPath: status.hostIP}}
            - {name: SPDK_AGENT_HOST_ROOT, value: /host}
            - {name: SPDK_AGENT_HEALTH_SOCKET, value: "/run/spdk-agent/health.sock"}
            - {name: SPDK_AGENT_HOST_RUN_DIR, value: "/var/run/simplyblock"}
            - {name: SPDK_AGENT_HOST_STATE_DIR, value: "/var/simplyblock"}
            - {name: SPDK_AGENT_LISTEN, value: "$(HOST_IP)"}
            - {name: SPDK_AGENT_LOAD_MODULES, value: "true"}
            - {name: SPDK_AGENT_LOG_FORMAT, value: "text"}
            - {name: SPDK_AGENT_LOG_LEVEL, value: "info"}
            - {name: SPDK_AGENT_NO_NODE_API, value: "true"}
            - {name: SPDK_AGENT_NO_NODE_API_SLICE, value: "true"}
            - {name: SPDK_AGENT_OPS_PORT, value: "9422"}
            - {name: SPDK_AGENT_SHUTDOWN_TIMEOUT, value: "300"}
          securityContext: {privileged: true, runAsUser: 0, readOnlyRootFilesystem: true}
          terminationMessagePolicy: FallbackToLogsOnError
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
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 100m
              memory: 64Mi
          volumeMounts:
            - {name: host-proc, mountPath: /host/proc, readOnly: true}
            - {name: host-sys, mountPath: /host/sys, readOnly: true}
            - {name: host-dev, mountPath: /host/dev, readOnly: true}
            - {name: host-etc, mountPath: /host/etc, readOnly: true}
            - {name: host-lib, mountPath: /host/lib, readOnly: true}
            # modprobe follows absolute links here, such as those in weak-updates.
            - {name: host-modules, mountPath: /lib/modules, readOnly: true}
            - {name: host-boot, mountPath: /host/boot, readOnly: true}
            - {name: own, mountPath: /run/spdk-agent}
            - {name: state, mountPath: /etc/simplyblock}
            - {name: run, mountPath: /var/run/simplyblock}
      volumes:
        - {name: own, emptyDir: {medium: Memory, sizeLimit: 1Mi}}
        - {name: host-proc, hostPath: {path: /proc, type: Directory}}
        - {name: host-sys, hostPath: {path: /sys, type: Directory}}
        - {name: host-dev, hostPath: {path: /dev, type: Directory}}
        # Whole, since a host may lack /etc/nvme or a modprobe.d, and may not let them be made.
        - {name: host-etc, hostPath: {path: /etc, type: Directory}}
        - {name: host-lib, hostPath: {path: /lib}}
        - {name: host-modules, hostPath: {path: /lib/modules}}
        - {name: host-boot, hostPath: {path: /boot}}
        - {name: state, hostPath: {path: "/var/simplyblock", type: DirectoryOrCreate}}
        - {name: run, hostPath: {path: "/var/run/simplyblock", type: DirectoryOrCreate}}
