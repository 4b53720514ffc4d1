apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: usagerecords.inlay.dev
spec:
  group: inlay.dev
  scope: Cluster
  names: {kind: UsageRecord, plural: usagerecords, singular: usagerecord}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Plugin, type: string, jsonPath: .spec.plugin}
        - {name: Until, type: string, jsonPath: .spec.until}
      schema:
        openAPIV3Schema:
          description: Card time that a scheduler has counted on one day, or a queue plugin's state. Read it with "inlayctl usage".
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              required: [version]
              properties:
                version: {type: integer, description: The format of data. The other fields mean the same in every version.}
                day: {type: integer, description: "The day in UTC, counted from 1970."}
                until: {type: string, format: date-time, description: Its rows are counted up to this time.}
                complete: {type: string, format: date-time, description: All that the scheduler counted up to this time is saved.}
                plugin: {type: string, description: The queue plugin whose state this is.}
                data: {type: string, description: "In base64: the state, or the rows as gzipped JSON."}
