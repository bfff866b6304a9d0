agent: {enabled: false}
probeOnly:
  enabled: true
  tolerations: [{operator: Exists}]
podMonitor: {enabled: true}
