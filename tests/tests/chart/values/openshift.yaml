platform: openshift
storageNodes: {node-role.kubernetes.io/storage: ""}
tls: {provider: openshift, clientAuth: optional}
nodeApi: {allowedNetworks: [198.51.100.0/24, "2001:db8::/32"]}
drives: {deviceModel: 'ACME "Fast" 7', sizeRange: 1T-4T, force: true, confirmDataLoss: true}
probeOnly: {enabled: true}
controller: {enabled: true, remediateNamespaces: [default]}
prepare: {cpuTopology: true, reservedSystemCpus: 0-3}
