# Generated from the chart by scripts/manifests.sh. Do not edit.
apiVersion: v1
kind: Namespace
metadata:
  name: simplyblock
  labels:
    pod-security.kubernetes.io/enforce: privileged
