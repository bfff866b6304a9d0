# Generated from the chart by scripts/manifests.sh. Do not edit.
---
# The headless Services under which workers have their names. They have no selector: each agent
# writes its own EndpointSlices. Leave this file out beside simplyblock's operator, which owns them.
apiVersion: v1
kind: Service
metadata:
  name: simplyblock-spdk-proxy
  namespace: "simplyblock"
  annotations:
    # SPDK outlives an uninstall, and so do its names.
    helm.sh/resource-policy: keep
spec:
  clusterIP: None
---
apiVersion: v1
kind: Service
metadata:
  name: simplyblock-storage-node-api
  namespace: "simplyblock"
  annotations:
    # SPDK outlives an uninstall, and so do its names.
    helm.sh/resource-policy: keep
spec:
  clusterIP: None
  ports:
    - name: api
      port: 5000
      protocol: TCP
