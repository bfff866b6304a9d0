# Generated from the chart by scripts/manifests.sh. Do not edit.
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: spdk-agent-controller
  namespace: "simplyblock"
  labels:
    app.kubernetes.io/name: spdk-agent
    app.kubernetes.io/component: controller
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: spdk-agent
      app.kubernetes.io/component: controller
  # The leader is not ready while it cannot remediate, which must not hold up its replacement.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 1}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: spdk-agent
        app.kubernetes.io/component: controller
    spec:
      serviceAccountName: spdk-agent-controller
      enableServiceLinks: false
      priorityClassName: "system-cluster-critical"
      nodeSelector:
        kubernetes.io/os: linux
      # Its work begins when a node dies.
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: spdk-agent
                    app.kubernetes.io/component: controller
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: controller
          image: "spdk-agent:0.1.0"
          imagePullPolicy: IfNotPresent
          command: [spdk-agent, controller]
          args:
            - --listen=$(POD_IP)
            - --ops-port=9422
            - "--storage-selector="
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - {name: SPDK_AGENT_LOG_FORMAT, value: "text"}
            - {name: SPDK_AGENT_LOG_LEVEL, value: "info"}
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
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 10m
              memory: 64Mi
