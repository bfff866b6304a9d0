{{- /* Generated from agent/src/k8s/kinds. Do not edit. */}}
{{- if not .Values.skipCrds }}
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
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: storageagents.node-agent.storage.simplyblock.io
spec:
  group: node-agent.storage.simplyblock.io
  names:
    kind: StorageAgent
    plural: storageagents
    singular: storageagent
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.agent.version
      name: Version
      type: string
    - jsonPath: .status.conditions[?(@.type=="Reachable")].status
      name: Reachable
      type: string
    - jsonPath: .status.agent.slots
      name: Slots
      type: integer
    - jsonPath: .status.agent.instancesUp
      name: Instances Up
      type: string
    - jsonPath: .status.agent.drivesPresent
      name: Drives
      type: string
    - jsonPath: .status.agent.drivesHealthy
      name: Healthy
      priority: 1
      type: string
    - jsonPath: .status.agent.capableOf
      name: Capabilities
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The agent of one storage worker. It is named after its Node, and goes with that.
        properties:
          spec:
            description: Which worker this is. Its agent writes it.
            properties:
              nodeName:
                description: The Node's name.
                type: string
              opsAddress:
                description: The ops port, such as 198.51.100.11:9422.
                nullable: true
                type: string
            required:
            - nodeName
            type: object
          status:
            description: Each writer has a part of its own.
            nullable: true
            properties:
              agent:
                description: What the agent last said. It goes stale while the agent is not reachable.
                nullable: true
                properties:
                  capabilities:
                    default: []
                    description: The verdict of each probe.
                    items:
                      properties:
                        capable:
                          description: Absent if the host could not be read.
                          nullable: true
                          type: boolean
                        evidence:
                          description: What the verdict rests on.
                          type: string
                        name:
                          description: As in the Node's label.
                          type: string
                      required:
                      - evidence
                      - name
                      type: object
                    type: array
                  capableOf:
                    default: ""
                    description: The capabilities that the host has, with commas between them.
                    type: string
                  configOwner:
                    description: Who planned the slots.
                    nullable: true
                    type: string
                  drives:
                    description: The health of each drive.
                    items:
                      properties:
                        faults:
                          description: Why it is failing.
                          items:
                            type: string
                          type: array
                        health:
                          description: ok, failing, stale, unknown or unsupported.
                          type: string
                        physicalSlot:
                          description: The firmware's name of its bay.
                          nullable: true
                          type: string
                        serial:
                          description: Its serial number.
                          type: string
                        slot:
                          description: The slot that has it in the config.
                          format: int32
                          nullable: true
                          type: integer
                      required:
                      - health
                      - serial
                      type: object
                    nullable: true
                    type: array
                  drivesHealthy:
                    description: How many of the NVMe drives have a current reading without a fault, such as 3/4.
                    nullable: true
                    type: string
                  drivesPresent:
                    description: How many of the slots' drives are present, such as 3/4.
                    nullable: true
                    type: string
                  hostNqn:
                    description: The NQN that the host gives NVMe-oF targets.
                    nullable: true
                    type: string
                  instances:
                    default: []
                    description: The SPDK instances.
                    items:
                      properties:
                        attempts:
                          description: >-
                            Failed attempts in a row to reach SPDK. The count stops at 4; the attempts go
                            on.
                          format: int32
                          type: integer
                        cluster:
                          description: The start of its cluster's id. A static instance has none.
                          nullable: true
                          type: string
                        link:
                          description: "The agent's own connection to SPDK: connecting, connected, stalled, retrying or failed."
                          type: string
                        port:
                          description: Its RPC port.
                          format: int32
                          type: integer
                        state:
                          description: stopped, starting, up or crashed.
                          type: string
                      required:
                      - attempts
                      - link
                      - port
                      - state
                      type: object
                    type: array
                  instancesUp:
                    default: ""
                    description: How many of the instances are up, such as 1/2.
                    type: string
                  orphanedVdoStacks:
                    description: Those of them whose device is gone.
                    format: int32
                    nullable: true
                    type: integer
                  slotOwners:
                    description: The slots on which a cluster has a storage node. Absent if that cannot be told.
                    items:
                      properties:
                        cluster:
                          description: The start of the owner's id.
                          type: string
                        port:
                          description: The storage node's RPC port.
                          format: int32
                          type: integer
                        slot:
                          description: The slot's number. Absent if the config no longer has its drives.
                          format: int32
                          nullable: true
                          type: integer
                      required:
                      - cluster
                      - port
                      type: object
                    nullable: true
                    type: array
                  slots:
                    description: The slots in the valid config.
                    format: int32
                    nullable: true
                    type: integer
                  vdoStacks:
                    description: The VDO stacks of the volumes that this host uses.
                    format: int32
                    nullable: true
                    type: integer
                  version:
                    default: ""
                    description: The agent's version.
                    type: string
                type: object
              conditions:
                description: Reachable, by the controller.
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
              connection:
                description: How the controller's attempts to reach the agent stand.
                nullable: true
                properties:
                  attempts:
                    description: Failed attempts at the agent's health port.
                    format: int32
                    nullable: true
                    type: integer
                  lastError:
                    description: Why the latest attempt failed.
                    nullable: true
                    type: string
                  nextAttemptTime:
                    description: When the next attempt is due.
                    format: date-time
                    nullable: true
                    type: string
                  state:
                    description: Retrying once the agent's Lease has expired, and Failed after three attempts.
                    enum:
                    - Connected
                    - Retrying
                    - Failed
                    type: string
                required:
                - state
                type: object
            type: object
        required:
        - spec
        title: StorageAgent
        type: object
        x-kubernetes-validations:
        - message: spec.nodeName must be the object's name, and cannot be changed
          rule: self.spec.nodeName == self.metadata.name
    served: true
    storage: true
    subresources:
      status: {}
{{- end }}
