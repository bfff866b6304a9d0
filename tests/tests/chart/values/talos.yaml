platform: talos
storageNodes: {example.com/storage: "true"}
nodeApi: {insecure: true, port: 5001}
drives:
  maxLvol: 20
  perNode:
    worker-1.example.com: {blkSerials: [S1, S2]}
    worker-2: {all: nvme, pciBlocked: ["01:00.0"], nodesPerSocket: 2}
    worker-3: {all: lblk, blkNamesExclude: [/dev/disk/by-id/wwn-1]}
