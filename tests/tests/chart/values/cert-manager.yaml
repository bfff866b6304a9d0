storageNodes: {example.com/storage: true, example.com/rack: "*"}
tls: {provider: cert-manager, clusterDomain: example.internal}
drives:
  pciAllowed: ["0000:41:00.0", "42:00.0"]
  socketsToUse: [0, 1]
  maxSize: 1500Gi
spdkPods: {allowedImages: ["example.com/spdk/*"]}
probeOnly: {enabled: true}
podMonitor: {enabled: true, labels: {release: prometheus}}
controller: {enabled: true, remediateNamespaces: [default, kube-public], dryRun: false}
