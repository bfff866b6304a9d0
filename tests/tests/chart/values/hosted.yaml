hosted: true
podMonitor: {enabled: true}
