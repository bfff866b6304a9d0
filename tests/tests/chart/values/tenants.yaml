storageNodes: {example.com/storage: "true"}
nodeApi:
  insecure: true
  tenants: [{name: blue, port: 5000}, {name: green, port: 5001}]
drives: {all: nvme, nodesPerSocket: 2}
