# Generated from the chart by scripts/manifests.sh. Do not edit.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: podremediators.node-agent.storage.simplyblock.io
spec:
  group: node-agent.storage.simplyblock.io
  names:
    kind: PodRemediator
    plural: podremediators
    singular: podremediator
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.mode
      name: Mode
      type: string
    - jsonPath: .status.namespaces
      name: Namespaces
      type: string
    - jsonPath: .status.waitingClaims
      name: Waiting
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Frees local claims from fenced workers. It counts only in the controller's
          namespace.
        properties:
          spec:
            description: Where claims are freed, and on what terms.
            properties:
              acceptBareConsent:
                default: false
                description: Take safe-to-delete without a consent-id as consent, as older operators give it.
                type: boolean
              consentPollInterval:
                default: 2m
                description: How often it looks again while a claim waits.
                maxLength: 48
                pattern: ^([0-9]{1,6}(\.[0-9]{1,3})?(ms|s|m|h)){1,4}$
                type: string
                x-kubernetes-validations:
                - message: must be at least 1s
                  rule: duration(self) >= duration('1s')
              disabled:
                default: false
                description: Mark and delete nothing, and remove its marks and the consent beside them.
                type: boolean
              dryRun:
                default: true
                description: Only report what it would do.
                type: boolean
              maxUnhealthyNodes:
                default: 1
                description: It stops while more Nodes than this are not ready.
                format: int32
                maximum: 1000000.0
                minimum: 1.0
                type: integer
              namespaces:
                default: []
                description: Whose claims it frees. If empty, those in its own namespace.
                items:
                  maxLength: 63
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                  type: string
                maxItems: 256
                type: array
                x-kubernetes-list-type: set
                x-kubernetes-validations:
                - message: "namespaces cannot be changed: create another PodRemediator"
                  rule: self == oldSelf
              periodicPollInterval:
                default: 5m
                description: How often it looks again while none does.
                maxLength: 48
                pattern: ^([0-9]{1,6}(\.[0-9]{1,3})?(ms|s|m|h)){1,4}$
                type: string
                x-kubernetes-validations:
                - message: must be at least 1s
                  rule: duration(self) >= duration('1s')
              remediationPaused:
                default: false
                description: Mark claims and keep consent, but start no delete.
                type: boolean
            type: object
          status:
            description: What the controller found in its last scan.
            nullable: true
            properties:
              conditions:
                default: []
                description: InputReady says that medik8s is set up, and Ready that nothing is in the way.
                items:
                  description: One aspect of the object's state.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: Why, for people.
                      type: string
                    reason:
                      description: Why, as one word in CamelCase.
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: Which aspect.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              markedNamespaces:
                default: []
                description: Where it may have marks. It cannot be deleted while one of these cannot be read.
                items:
                  type: string
                type: array
              mode:
                default: ""
                description: Active, Paused, DryRun or Disabled.
                type: string
              namespaces:
                default: ""
                description: The namespaces that it covers, with commas between them.
                type: string
              observedGeneration:
                default: 0
                description: The generation of the spec that the scan went by.
                format: int64
                type: integer
              waitingClaims:
                default: 0
                description: How many claims on a failed Node wait for something.
                format: int32
                type: integer
            type: object
        required:
        - spec
        title: PodRemediator
        type: object
    served: true
    storage: true
    subresources:
      status: {}
