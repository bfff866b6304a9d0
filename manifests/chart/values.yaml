# With these defaults the agent labels its Node, publishes its DNS names and conditions, and loads
# missing kernel modules. It touches no drive, and its node API is shut.

image:
  repository: spdk-agent
  # By default the chart's appVersion.
  tag: ""
  # sha256:..., which overrules the tag.
  digest: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

# kubernetes, openshift (grants the privileged SCC) or talos (loads no modules, mounts no /boot).
platform: kubernetes

# The labels of storage workers; "*" is any value. With none, every Linux node is one.
storageNodes: {}

# The agent's image runs in simplyblock's own DaemonSet. Install no agent: only the role that gives it
# conditions, Events, a Lease and stable DNS, and if enabled podMonitor, probeOnly and the controller.
# storageNodes then defaults to the operator's label. Set tls.provider if simplyblock uses TLS.
hosted: false

# simplyblock's operator keeps the node API, the Services, the certificates and the drives. The agent
# adds labels, conditions and stable DNS. storageNodes then defaults to the operator's label.
besideOperator: false

# Load the kernel modules that a capability lacks, and SPDK's drivers where drives are claimed.
# With false an SPDK pod loads nothing either: load nbd yourself, by which the control plane partitions drives.
loadModules: true

log:
  level: info
  # text or json
  format: text

# The DaemonSet on storage workers.
agent:
  enabled: true
  # hostIP, 0.0.0.0 or "::". A rolling update cannot change this or opsPort: see docs/install.md.
  listen: hostIP
  # Metrics, health and status, on the host's network.
  opsPort: 9422
  # How long a pod that is told to stop may take to finish its calls. None lasts longer than this.
  shutdownSeconds: 300
  # How long the old pod stands by after the new one is ready, to serve again if that dies.
  minReadySeconds: 10
  priorityClassName: system-node-critical
  # No CPU limit: throttling would delay the calls by which the control plane judges a node.
  resources:
    requests: {cpu: 100m, memory: 64Mi}
    limits: {memory: 512Mi}
  tolerations:
    # A fenced worker is healed through its node API.
    - {key: node.kubernetes.io/out-of-service, operator: Exists}
  podLabels: {}
  podAnnotations: {}
  # More flags of `spdk-agent run`, and variables for it and for `configure`.
  extraArgs: []
  extraEnv: []

# Folders of the host.
hostPaths:
  state: /var/simplyblock
  run: /var/run/simplyblock

# The node API can start a privileged pod and wipe a disk. It stays shut until callers must show a
# certificate (see tls), or until one of these two is set.
nodeApi:
  # Such as 10.0.0.0/24.
  allowedNetworks: []
  # Open it to anyone who can reach the worker.
  insecure: false
  port: 5000
  # Clusters that share each worker, such as [{name: blue, port: 5000}, {name: green, port: 5001}].
  # Their ports replace the one above, and each needs a slot: see docs/tenants.md.
  tenants: []

# The pods that the node API starts.
spdkPods:
  # Repositories, full names, or prefixes that end in *. With none, any image.
  allowedImages: []
  pullPolicy: Always
  # simplyblock-storage-node-sa, which has no rights. Turn it off if it exists already.
  createServiceAccount: true
  # Make `kubectl drain` wait until a worker's SPDK has been shut down: see docs/kubernetes.md.
  disruptionBudget: false

# What a start makes of its host first. It needs drives. docs/preparation.md explains each.
prepare:
  # Whole CPUs and memory of one NUMA node for SPDK. It needs simplyblock's NUMA device plugin.
  cpuTopology: false
  # Otherwise cpuTopology sets the kubelet's CPU policy and restarts it; OpenShift REBOOTS the node.
  skipKubeletConfiguration: false
  reservedSystemCpus: "0,1"
  # From the next boot on, and only without cpuTopology. OpenShift REBOOTS the node.
  coreIsolation: false
  # Install linux-modules-extra where the kernel needs it.
  ubuntuHost: false
  # On OpenShift: a role whose machine configs the pool inherits, and how many nodes reboot at once.
  openshiftMcp: ""
  maxParallelNodeAdds: 8

# Naming drives claims them: `configure` then plans the slots before the agent starts, and the agent
# may rebind drives, reserve hugepages and restart the kubelet. It needs storageNodes.
# docs/configure.md explains each setting.
drives:
  pciAllowed: []
  deviceModel: ""
  sizeRange: ""
  nvmeDevices: []
  # These two use kernel block devices instead.
  blkNames: []
  blkSerials: []
  # Every blank drive that the host does not use: nvme or lblk.
  all: ""
  # Exceptions, which claim nothing by themselves.
  pciBlocked: []
  blkNamesExclude: []

  maxLvol: 75
  maxSize: "0"
  socketsToUse: [0]
  nodesPerSocket: 1
  jmPercent: 3
  # DESTROYS DATA: take named drives whatever they hold, and format new NVMe drives to 4K.
  force: false
  # DESTROYS DATA: agree to that, or to splitting the smallest of the named partitions.
  confirmDataLoss: false

  # For workers that differ: a Node's name, and those of the settings above that it replaces.
  # If it is used, it must list every storage worker.
  perNode: {}

# An SPDK that something else runs on each storage worker.
staticInstance:
  # Its socket on the host, such as /var/run/spdk/spdk.sock.
  socket: ""
  port: 4422
  # A Secret with the keys `username` and `password`, which callers must give. During a rotation,
  # its `previousPassword` works too.
  credentialsSecret: ""

tls:
  # none, cert-manager, openshift, or secrets if the two below exist already.
  provider: none
  # Callers' certificates: disabled, optional or required.
  clientAuth: required
  proxySecret: simplyblock-spdk-proxy-tls
  nodeApiSecret: simplyblock-storage-node-api-tls
  # For cert-manager.
  issuer:
    kind: ClusterIssuer
    name: simplyblock-certificate-authority-issuer
  clusterDomain: cluster.local

# The headless Services. Turn them off if something else has made them.
services:
  create: true

# Leave the CRDs of StorageAgent and PodRemediator to somebody else. Uninstalling keeps them.
skipCrds: false

# Confines each agent to its own Node. Without it, an agent could change any Node.
admissionPolicy:
  create: true

# A DaemonSet that only labels the nodes that are no storage workers, for volume consumers.
probeOnly:
  enabled: false
  # Not the agent's: the two overlap when a node changes its role.
  opsPort: 9423
  priorityClassName: ""
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 128Mi}
  tolerations: []
  extraEnv: []

# For the Prometheus operator.
podMonitor:
  enabled: false
  interval: 30s
  labels: {}

# Notices silent agents, and frees local volumes from a fenced worker.
controller:
  enabled: false
  replicas: 2
  # Where a PodRemediator may have it delete the claims of local volumes, and their pods.
  podRemediatorNamespaces: []
  # Where it does that with no PodRemediator, on the two terms below.
  remediateNamespaces: []
  # Only report what it would delete.
  dryRun: true
  # With more NotReady nodes than this, it deletes nothing.
  maxUnhealthyNodes: 1
  priorityClassName: system-cluster-critical
  resources:
    requests: {cpu: 10m, memory: 64Mi}
    limits: {memory: 512Mi}
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []
  extraArgs: []
