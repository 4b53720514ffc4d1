apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: deviceconfigs.amd.io
spec:
  group: amd.io
  scope: Namespaced
  names: {kind: DeviceConfig, plural: deviceconfigs, singular: deviceconfig, shortNames: [gpue]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Nodes, type: integer, jsonPath: .status.devicePlugin.nodesMatchingSelectorNumber}
        - {name: Available, type: integer, jsonPath: .status.devicePlugin.availableNumber}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Message, type: string, priority: 1, jsonPath: '.status.conditions[?(@.type=="Ready")].message'}
      schema:
        openAPIV3Schema:
          description: The driver and the device plugin for a set of nodes with AMD cards.
          type: object
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              properties:
                useInTreeDrivers:
                  description: Use the driver that the nodes have. Otherwise Kernel Module Management loads one.
                  type: boolean
                driversImage:
                  description: The image with the driver, which is built if it does not exist. It may name $KERNEL_VERSION.
                  type: string
                  maxLength: 1024
                  pattern: '^\S*$'
                driversVersion:
                  description: The driver to build; el9-6.1.1 if absent.
                  type: string
                  maxLength: 64
                  pattern: '^([A-Za-z0-9][A-Za-z0-9_.-]*)?$'
                devicePluginImage:
                  description: A device plugin to run in place of Inlay's agent.
                  type: string
                  maxLength: 1024
                  pattern: '^\S*$'
                imageRepoSecret:
                  description: A Secret in this namespace, to pull and push driversImage and to pull devicePluginImage.
                  type: object
                  x-kubernetes-map-type: atomic
                  properties:
                    name: {type: string, maxLength: 253}
                selector:
                  description: Node labels. If absent, feature.node.kubernetes.io/pci-1002.present=true; if empty, all nodes.
                  type: object
                  maxProperties: 64
                  additionalProperties: {type: string}
            status:
              type: object
              required: [driver]
              properties:
                driver:
                  type: object
                  properties:
                    nodesMatchingSelectorNumber: {type: integer, format: int32, description: Nodes that are selected.}
                    desiredNumber: {type: integer, format: int32, description: Nodes that are to have a driver loaded.}
                    availableNumber: {type: integer, format: int32, description: Nodes that have it.}
                devicePlugin:
                  type: object
                  properties:
                    nodesMatchingSelectorNumber: {type: integer, format: int32, description: Nodes that are selected.}
                    desiredNumber: {type: integer, format: int32, description: Pods that are wanted.}
                    availableNumber: {type: integer, format: int32, description: Pods that are ready.}
                observedGeneration: {type: integer, format: int64}
                conditions:
                  description: Ready and Error.
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer, format: int64}
                      lastTransitionTime: {type: string, format: date-time}
