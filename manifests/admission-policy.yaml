# Generated from the chart by scripts/manifests.sh. Do not edit.
---
# Confines each agent to its own Node, which a pod-bound token names. Kubernetes 1.30 or later.
# A token that names no Node gets the empty name, which nothing has, so it can write nothing.
#
# On its Node, an agent may change its labels and conditions, and nothing else.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: spdk-agent-node
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [nodes, nodes/status]
        operations: [UPDATE]
  matchConditions:
    - name: is-an-agent
      expression: request.userInfo.username.matches('^system:serviceaccount:simplyblock:spdk-agent(-probe)?$')
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][0].orValue('')
    - name: ourLabels
      expression: >-
        ['vdo', 'nvme-tcp', 'nvme-rdma', 'nvme-multipath', 'nvme-auth', 'vfio-pci', 'uio-pci-generic',
        'nbd', 'iommu', 'hugepages'].map(name, 'storage.simplyblock.io/' + name + '-capable')
    - name: ourAnnotations
      expression: variables.ourLabels.map(label, label + '-managed-by')
    - name: ourConditions
      expression: >-
        ['StorageAgentSpdkUnreachable', 'StorageAgentConfigInvalid', 'StorageAgentDnsUnpublished',
        'StorageAgentDriveUnhealthy']
    - name: labels
      expression: object.metadata.?labels.orValue({})
    - name: oldLabels
      expression: oldObject.metadata.?labels.orValue({})
    - name: annotations
      expression: object.metadata.?annotations.orValue({})
    - name: oldAnnotations
      expression: oldObject.metadata.?annotations.orValue({})
    - name: status
      expression: dyn(object.status)
    - name: oldStatus
      expression: dyn(oldObject.status)
    - name: conditions
      expression: object.status.?conditions.orValue([]).filter(c, !(c.type in variables.ourConditions))
    - name: oldConditions
      expression: oldObject.status.?conditions.orValue([]).filter(c, !(c.type in variables.ourConditions))
  validations:
    - message: an agent may change only the Node that its pod runs on
      reason: Forbidden
      expression: object.metadata.name == variables.node
    - message: an agent may not change a Node's spec, owners or finalizers
      reason: Forbidden
      expression: >-
        object.spec == oldObject.spec &&
        object.metadata.?ownerReferences.orValue([]) == oldObject.metadata.?ownerReferences.orValue([]) &&
        object.metadata.?finalizers.orValue([]) == oldObject.metadata.?finalizers.orValue([])
    - message: an agent may change only its capability labels
      reason: Forbidden
      expression: >-
        variables.labels.all(k, k in variables.ourLabels ||
          (k in variables.oldLabels && variables.oldLabels[k] == variables.labels[k])) &&
        variables.oldLabels.all(k, k in variables.ourLabels || k in variables.labels)
    - message: an agent may change only the annotations of its capability labels
      reason: Forbidden
      expression: >-
        variables.annotations.all(k, k in variables.ourAnnotations ||
          (k in variables.oldAnnotations && variables.oldAnnotations[k] == variables.annotations[k])) &&
        variables.oldAnnotations.all(k, k in variables.ourAnnotations || k in variables.annotations)
    - message: an agent may not take back a label that an admin has taken over
      reason: Forbidden
      expression: >-
        variables.ourLabels.all(k, !(k in variables.oldLabels) || (k + '-managed-by') in variables.oldAnnotations ||
          (k in variables.labels && variables.labels[k] == variables.oldLabels[k] &&
          !((k + '-managed-by') in variables.annotations)))
    - message: an agent may change only its own conditions in a Node's status
      reason: Forbidden
      expression: >-
        variables.status.all(k, k == 'conditions' ||
          (k in variables.oldStatus && variables.oldStatus[k] == variables.status[k])) &&
        variables.oldStatus.all(k, k == 'conditions' || k in variables.status) &&
        variables.conditions.all(c, c in variables.oldConditions) &&
        variables.oldConditions.all(c, c in variables.conditions)
---
# An agent's slices belong to its Node, and join only simplyblock's Services.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: spdk-agent-slices
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [discovery.k8s.io]
        apiVersions: [v1]
        resources: [endpointslices]
        operations: [CREATE, UPDATE, DELETE]
  matchConditions:
    - name: is-an-agent
      expression: request.userInfo.username.matches('^system:serviceaccount:simplyblock:spdk-agent(-probe)?$')
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][0].orValue('')
    - name: manager
      expression: >-
        'node-agent.storage.simplyblock.io'
    - name: service
      expression: object.metadata.?labels[?'kubernetes.io/service-name'].orValue('')
    - name: oldOwners
      expression: oldObject.metadata.?ownerReferences.orValue([]).map(o, o.kind + '/' + o.name)
    - name: oldManager
      expression: oldObject.metadata.?labels[?'endpointslice.kubernetes.io/managed-by'].orValue('')
    # The label of a long name is a hash, which a policy cannot compute. No endpoints may read as null.
    - name: namesNoOtherNode
      expression: >-
        (size(variables.node) > 63 ||
          oldObject.metadata.?labels[?'storage.simplyblock.io/agent-node'].orValue('') in ['', variables.node]) &&
        (!has(oldObject.endpoints) || dyn(oldObject.endpoints) == null ||
          oldObject.endpoints.all(e, e.?nodeName.orValue('') in ['', variables.node]))
  validations:
    # One that has lost its owner and labels may only be made into what the agent could have created.
    - message: an agent may change only its own Node's EndpointSlices
      reason: Forbidden
      expression: >-
        oldObject == null || variables.oldOwners == ['Node/' + variables.node] ||
        (variables.oldOwners == [] && variables.node != '' && variables.namesNoOtherNode &&
          (variables.oldManager == variables.manager || (variables.oldManager == '' && object != null &&
            oldObject.metadata.name.startsWith(variables.service + '.'))))
    - message: an agent's EndpointSlice must be owned by its Node, and be labelled as the agent's
      reason: Forbidden
      expression: >-
        object == null ||
        (object.metadata.?ownerReferences.orValue([]).map(o, o.kind + '/' + o.name) == ['Node/' + variables.node] &&
          object.metadata.?labels[?'endpointslice.kubernetes.io/managed-by'].orValue('') == variables.manager)
    - message: an agent's EndpointSlice must go with its Node, so its owner is a v1 Node and it adds no finalizer
      reason: Forbidden
      expression: >-
        object == null || (object.metadata.?ownerReferences.orValue([]).all(o, o.apiVersion == 'v1') &&
          (oldObject == null ? size(object.metadata.?finalizers.orValue([])) == 0 :
            object.metadata.?finalizers.orValue([]) == oldObject.metadata.?finalizers.orValue([])))
    - message: an agent may publish only for the Services of the SPDK proxy and the node API
      reason: Forbidden
      expression: >-
        object == null ||
        variables.service.matches('^(simplyblock-(spdk-proxy|storage-node-api)|sb-.+-(spdk-proxy|node-api))$')
    - message: an agent's EndpointSlice is named <service>.<host>, and has one endpoint, on its Node
      reason: Forbidden
      expression: >-
        object == null || (size(object.endpoints) == 1 && object.endpoints.all(e,
          e.?nodeName.orValue('') == variables.node && !has(e.targetRef) && has(e.hostname) &&
          object.metadata.name == variables.service + '.' + e.hostname + (object.addressType == 'IPv6' ? '.ipv6' : '')))
---
# This one is checked against every Node in turn, as `params`: that is the only way for a policy to
# see a Node. Slices are rarely written, so it costs little.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: spdk-agent-addresses
spec:
  failurePolicy: Fail
  paramKind: {apiVersion: v1, kind: Node}
  matchConstraints:
    resourceRules:
      - apiGroups: [discovery.k8s.io]
        apiVersions: [v1]
        resources: [endpointslices]
        operations: [CREATE, UPDATE]
  matchConditions:
    - name: is-an-agent
      expression: request.userInfo.username.matches('^system:serviceaccount:simplyblock:spdk-agent(-probe)?$')
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][0].orValue('')
    - name: ownHost
      expression: variables.node.split('.')[0]
    - name: otherHost
      expression: params.metadata.name.split('.')[0]
  validations:
    - message: an agent may publish only its Node's InternalIP addresses
      reason: Forbidden
      expression: >-
        params.metadata.name != variables.node || object.endpoints.all(e, e.addresses.all(address,
          params.status.?addresses.orValue([]).exists(a, a.type == 'InternalIP' &&
            isIP(a.address) && isIP(address) && ip(a.address) == ip(address))))
    - message: an agent may not publish another Node's host name
      reason: Forbidden
      expression: >-
        object.endpoints.all(e, e.?hostname.orValue('') == variables.ownHost ||
          e.?hostname.orValue('') != variables.otherHost)
    # A further cluster appends up to 4 characters. Where two Nodes' names fit, the longer one has it.
    - message: an agent may not publish another Node's host name with a cluster's suffix
      reason: Forbidden
      expression: >-
        !object.metadata.name.startsWith('sb-') ||
        object.endpoints.map(e, e.?hostname.orValue('')).all(host,
          !host.startsWith(variables.otherHost + '-') || size(host) > size(variables.otherHost) + 4 ||
          (host.startsWith(variables.ownHost) && size(variables.ownHost) >= size(variables.otherHost)))
---
# An agent has one Lease, named after its Node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: spdk-agent-lease
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [coordination.k8s.io]
        apiVersions: [v1]
        resources: [leases]
        operations: [CREATE, UPDATE, DELETE]
  matchConditions:
    - name: is-an-agent
      expression: request.userInfo.username.matches('^system:serviceaccount:simplyblock:spdk-agent(-probe)?$')
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][0].orValue('')
    - name: oldOwners
      expression: oldObject.metadata.?ownerReferences.orValue([]).map(o, o.kind + '/' + o.name)
  validations:
    - message: an agent may change only its own Node's Lease
      reason: Forbidden
      expression: >-
        oldObject == null || (oldObject.metadata.name == variables.node &&
          variables.oldOwners.all(owner, owner == 'Node/' + variables.node))
    - message: an agent's Lease must be named after its Node, and be owned by it
      reason: Forbidden
      expression: >-
        object == null || (object.metadata.name == variables.node &&
          object.metadata.?ownerReferences.orValue([]).map(o, o.kind + '/' + o.name) == ['Node/' + variables.node])
    - message: an agent's Lease must go with its Node, so its owner is a v1 Node and it adds no finalizer
      reason: Forbidden
      expression: >-
        object == null || (object.metadata.?ownerReferences.orValue([]).all(o, o.apiVersion == 'v1') &&
          (oldObject == null ? size(object.metadata.?finalizers.orValue([])) == 0 :
            object.metadata.?finalizers.orValue([]) == oldObject.metadata.?finalizers.orValue([])))
---
# An agent has one StorageAgent, named after its Node. The rest of its status is the controller's.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: spdk-agent-storageagent
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [node-agent.storage.simplyblock.io]
        apiVersions: ["*"]
        resources: [storageagents, storageagents/status]
        operations: [CREATE, UPDATE, DELETE]
  matchConditions:
    - name: is-an-agent
      expression: request.userInfo.username.matches('^system:serviceaccount:simplyblock:spdk-agent(-probe)?$')
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][0].orValue('')
    - name: status
      expression: "object == null ? {} : dyn(object).?status.orValue({})"
    - name: oldStatus
      expression: "oldObject == null ? {} : dyn(oldObject).?status.orValue({})"
  validations:
    - message: a probe-only agent has no StorageAgent
      reason: Forbidden
      expression: "!request.userInfo.username.endsWith('-probe')"
    - message: an agent may change only its own Node's StorageAgent
      reason: Forbidden
      expression: oldObject == null || oldObject.metadata.name == variables.node
    - message: an agent's StorageAgent must be named after its Node, and be owned by it
      reason: Forbidden
      expression: >-
        object == null || (object.metadata.name == variables.node &&
          object.metadata.?ownerReferences.orValue([]).map(o, o.kind + '/' + o.name) == ['Node/' + variables.node])
    - message: an agent's StorageAgent must go with its Node, so its owner is a v1 Node and it adds no finalizer
      reason: Forbidden
      expression: >-
        object == null || (object.metadata.?ownerReferences.orValue([]).all(o, o.apiVersion == 'v1') &&
          (oldObject == null ? size(object.metadata.?finalizers.orValue([])) == 0 :
            object.metadata.?finalizers.orValue([]) == oldObject.metadata.?finalizers.orValue([])))
    - message: an agent may change only status.agent in its StorageAgent's status
      reason: Forbidden
      expression: >-
        object == null || (variables.status.all(k, k == 'agent' ||
          (k in variables.oldStatus && variables.oldStatus[k] == variables.status[k])) &&
          variables.oldStatus.all(k, k == 'agent' || k in variables.status))
---
# An agent speaks only of its Node, and only in its own name.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: spdk-agent-events
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [events]
        operations: [CREATE, UPDATE]
  matchConditions:
    - name: is-an-agent
      expression: request.userInfo.username.matches('^system:serviceaccount:simplyblock:spdk-agent(-probe)?$')
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][0].orValue('')
    # The type check mistakes the kind for the one of events.k8s.io.
    - name: event
      expression: dyn(object)
  validations:
    - message: an agent may record Events only about its own Node, as spdk-agent
      reason: Forbidden
      expression: >-
        variables.node != '' &&
        variables.event.involvedObject.?kind.orValue('') == 'Node' &&
        variables.event.involvedObject.?name.orValue('') == variables.node &&
        variables.event.?source.?component.orValue('') == 'spdk-agent' &&
        variables.event.?source.?host.orValue('') == variables.node &&
        variables.event.?reportingComponent.orValue('') == '' && !has(variables.event.related)
    - message: an agent's Event may have a message of up to 1024 characters
      reason: Forbidden
      expression: size(variables.event.?message.orValue('')) <= 1024
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: spdk-agent-node
spec:
  policyName: spdk-agent-node
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: spdk-agent-slices
spec:
  policyName: spdk-agent-slices
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: spdk-agent-addresses
spec:
  policyName: spdk-agent-addresses
  validationActions: [Deny]
  paramRef: {selector: {}, parameterNotFoundAction: Deny}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: spdk-agent-lease
spec:
  policyName: spdk-agent-lease
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: spdk-agent-storageagent
spec:
  policyName: spdk-agent-storageagent
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: spdk-agent-events
spec:
  policyName: spdk-agent-events
  validationActions: [Deny]
