#!/usr/bin/env bash
# Usage: manifests.sh [FOLDER]. Generates the plain manifests from the chart, by default in manifests/.
output=${1:+$(realpath "$1")}
# shellcheck source=lib.sh
source "$(dirname "$0")/lib.sh"
output=${output:-manifests}

helm=$TEST_TOOLS_DIR/kubernetes/bin/helm
[[ -x $helm ]] || scripts/setup/kubernetes.sh
banner='# Generated from the chart by scripts/manifests.sh. Do not edit.'

# render NAME [HELM ARGUMENT]...: writes what the template of that name gives.
render() {
    local name=$1.yaml text
    shift
    text=$("$helm" template spdk-agent manifests/chart --namespace simplyblock --kube-version 1.34.0 \
        --show-only "templates/$name" "$@" | grep -v -e '^# Source: ' -e '^$')
    printf '%s\n%s\n' "$banner" "$text" >"$output/$name"
}

defaults=(crds rbac admission-policy services daemonset)
for name in "${defaults[@]}"; do
    render "$name"
done
# For those who opt in, so not in the kustomization.
render spdk-pods --set nodeApi.insecure=true
render controller --set controller.enabled=true
render controller-deployment --set controller.enabled=true
render controller-remediation --set 'controller.enabled=true,controller.remediateNamespaces={any}'
hint="# Apply this with \`kubectl --namespace NAME\` for each namespace of a PodRemediator or of --remediate-namespaces."
sed --in-place -e '/^  namespace: "any"$/d' -e "1a $hint" "$output/controller-remediation.yaml"

cat >"$output/namespace.yaml" <<END
$banner
apiVersion: v1
kind: Namespace
metadata:
  name: simplyblock
  labels:
    pod-security.kubernetes.io/enforce: privileged
END

{
    echo "$banner"
    echo 'apiVersion: kustomize.config.k8s.io/v1beta1'
    echo 'kind: Kustomization'
    echo 'resources:'
    printf '  - %s.yaml\n' namespace "${defaults[@]}"
} >"$output/kustomization.yaml"
