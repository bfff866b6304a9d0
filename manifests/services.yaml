# The headless Services under which workers have their names. They have no selector: each agent
# writes its own EndpointSlices. Leave this file out beside simplyblock's operator, which owns them.
apiVersion: v1
kind: Service
metadata:
  name: simplyblock-spdk-proxy
  namespace: simplyblock
spec:
  clusterIP: None
---
apiVersion: v1
kind: Service
metadata:
  name: simplyblock-storage-node-api
  namespace: simplyblock
spec:
  clusterIP: None
  ports:
    - name: api
      port: 5000
      protocol: TCP
