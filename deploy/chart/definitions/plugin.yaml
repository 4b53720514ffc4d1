# Copied by "make manifests" from internal/apis/crds/plugin.yaml. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: plugins.inlay.dev
spec:
  group: inlay.dev
  scope: Cluster
  names: {kind: Plugin, plural: plugins, singular: plugin}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Role, type: string, jsonPath: .status.role}
        - {name: Digest, type: string, jsonPath: .status.digest}
        - {name: State, type: string, jsonPath: .status.state}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Compared, type: integer, priority: 1, jsonPath: .status.shadow.compared}
        - {name: Differed, type: integer, priority: 1, jsonPath: .status.shadow.differed}
        - {name: Last error, type: string, jsonPath: .status.lastError}
      schema:
        openAPIV3Schema:
          description: A Wasm module for the scheduler to run. Changing it swaps the module without a restart.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              required: [image]
              properties:
                image:
                  description: The OCI artifact, as "inlayctl plugin push" prints it.
                  type: string
                  maxLength: 1024
                  x-kubernetes-validations:
                    - rule: self.matches('^[^@]+@sha256:[0-9a-f]{64}$')
                      message: pin it by digest, as in registry.example.com/policy@sha256:...
                plainHTTP: {type: boolean, description: Reach the registry without TLS. The digest is verified either way.}
                pullSecrets:
                  description: Secrets of type kubernetes.io/dockerconfigjson.
                  type: array
                  maxItems: 16
                  items:
                    type: object
                    required: [namespace, name]
                    properties:
                      namespace: {type: string}
                      name: {type: string}
                config:
                  description: The plugin's own configuration.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                weight: {type: integer, minimum: 0, maximum: 100, description: What its scores are multiplied by; 1 if absent.}
                failurePolicy:
                  description: With Fail, the default, a pod that makes the plugin fault waits. With Ignore it goes on without the plugin.
                  type: string
                  enum: [Fail, Ignore]
                shadow: {type: boolean, description: Only report where it would have decided otherwise.}
            status:
              type: object
              properties:
                observedGeneration: {type: integer, format: int64}
                state: {type: string, description: 'Loading, Active, Shadow, Standby, Faulting, RolledBack or Failed.'}
                name: {type: string, description: The name in the module's manifest.}
                version: {type: string}
                role: {type: string}
                digest: {type: string, description: Of the artifact that is loaded.}
                lastError: {type: string}
                lastGood: {type: string, description: 'The spec that is loaded, in JSON, for a scheduler that starts afresh.'}
                shadow:
                  type: object
                  properties:
                    compared: {type: integer, format: int64}
                    differed: {type: integer, format: int64}
                    skipped: {type: integer, format: int64}
                    recent:
                      type: array
                      items:
                        type: object
                        properties:
                          pod: {type: string}
                          decided: {type: string}
                          would: {type: string}
