# Generated from the chart by scripts/manifests.sh. Do not edit.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - crds.yaml
  - rbac.yaml
  - admission-policy.yaml
  - services.yaml
  - daemonset.yaml
