# Copied by "make manifests" from internal/apis/crds/podgroups.yaml. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podgroups.scheduling.x-k8s.io
spec:
  group: scheduling.x-k8s.io
  scope: Namespaced
  names: {kind: PodGroup, plural: podgroups, singular: podgroup, shortNames: [pg, pgs]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: MinMember, type: integer, jsonPath: .spec.minMember}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: The pods whose label scheduling.x-k8s.io/pod-group has this name are bound together or not at all.
          type: object
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              # Manifests also have minResources and scheduleTimeoutSeconds, which Inlay has no need of.
              x-kubernetes-preserve-unknown-fields: true
              properties:
                minMember: {type: integer, format: int32, minimum: 1, description: How many pods must be bound at once.}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podgroups.scheduling.sigs.k8s.io
  annotations:
    # The API server demands this of every group under k8s.io.
    api-approved.kubernetes.io: unapproved, this is the group in which Koordinator keeps its PodGroups
spec:
  group: scheduling.sigs.k8s.io
  scope: Namespaced
  names: {kind: PodGroup, plural: podgroups, singular: podgroup, shortNames: [pg, pgs]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: MinMember, type: integer, jsonPath: .spec.minMember}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: The pods whose label pod-group.scheduling.sigs.k8s.io has this name are bound together or not at all.
          type: object
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              # Manifests also have minResources and scheduleTimeoutSeconds, which Inlay has no need of.
              x-kubernetes-preserve-unknown-fields: true
              properties:
                minMember: {type: integer, format: int32, minimum: 1, description: How many pods must be bound at once.}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
