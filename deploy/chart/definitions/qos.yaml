# Copied by "make manifests" from internal/apis/crds/qos.yaml. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodeqoss.ensurance.crane.io
spec:
  group: ensurance.crane.io
  scope: Cluster
  names: {kind: NodeQOS, plural: nodeqoss, singular: nodeqos, shortNames: [nq]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Nodes, type: string, jsonPath: .spec.selector}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: Watermarks for some nodes, and what to do above them.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            status: {type: object}
            spec:
              type: object
              properties:
                selector: &selector
                  type: object
                  properties:
                    matchLabels: {type: object, additionalProperties: {type: string}}
                    matchExpressions:
                      type: array
                      items:
                        type: object
                        required: [key, operator]
                        properties:
                          key: {type: string}
                          operator: {type: string}
                          values: {type: array, items: {type: string}}
                nodeQualityProbe:
                  type: object
                  properties:
                    nodeLocalGet:
                      description: Its presence starts collection on the node.
                      type: object
                      properties:
                        localCacheTTLSeconds: {type: integer, format: int32, default: 60}
                    httpGet: &ignored
                      description: Inlay ignores this.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    timeoutSeconds: {type: integer, format: int32}
                rules:
                  type: array
                  maxItems: 100
                  items:
                    type: object
                    required: [name, metricRule, actionName]
                    properties:
                      name: {type: string}
                      metricRule:
                        type: object
                        required: [name, value]
                        properties:
                          name: {type: string}
                          selector: *selector
                          value:
                            description: The watermark, in the metric's own unit, rounded up. Six cores of cpu_total_usage are 6000.
                            x-kubernetes-int-or-string: true
                            anyOf: [{type: integer}, {type: string}]
                            maxLength: 64
                      avoidanceThreshold: {description: High samples in a row that trigger the rule., type: integer, format: int32, default: 1}
                      restoreThreshold: {description: Low samples in a row that restore it., type: integer, format: int32, default: 1}
                      actionName: {description: An AvoidanceAction., type: string}
                      strategy: {description: Preview only reports., type: string, enum: [None, Preview], default: None}
                elasticCpuLimit: *ignored
                memLimit: *ignored
                memoryCompression: *ignored
                netLimits: *ignored
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podqoss.ensurance.crane.io
spec:
  group: ensurance.crane.io
  scope: Cluster
  names: {kind: PodQOS, plural: podqoss, singular: podqos, shortNames: [pq]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Actions, type: string, jsonPath: .spec.allowedActions}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: Allows some actions on the pods that pass all of its selectors. Without a selector it matches no pod.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            status: {type: object}
            spec:
              type: object
              # Dropping a misspelt selector would widen the match. Kept, it is seen and refused.
              x-kubernetes-preserve-unknown-fields: true
              properties:
                labelSelector:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    matchLabels: {type: object, additionalProperties: {type: string}}
                    matchExpressions:
                      type: array
                      items:
                        type: object
                        required: [key, operator]
                        properties:
                          key: {type: string}
                          operator: {type: string}
                          values: {type: array, items: {type: string}}
                scopeSelector:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    matchExpressions:
                      type: array
                      items:
                        type: object
                        required: [scopeName, operator]
                        properties:
                          scopeName: {description: 'QOSClass, Namespace or Priority.', type: string}
                          operator: {description: In or NotIn., type: string}
                          values: {description: 'A priority is "500" or a range such as "0-999".', type: array, items: {type: string}}
                allowedActions: {description: Names of AvoidanceActions., type: array, items: {type: string}}
                resourceQOS: {description: Inlay ignores this., type: object, x-kubernetes-preserve-unknown-fields: true}
                podQualityProbe: {description: Inlay ignores this., type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: avoidanceactions.ensurance.crane.io
spec:
  group: ensurance.crane.io
  scope: Cluster
  names: {kind: AvoidanceAction, plural: avoidanceactions, singular: avoidanceaction, shortNames: [avoid]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Cooldown, type: integer, jsonPath: .spec.coolDownSeconds}
        - {name: Throttle, type: string, jsonPath: .spec.throttle.cpuThrottle}
        - {name: Eviction, type: string, jsonPath: .spec.eviction}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: What a triggered rule does. Every action taints the node; it may also throttle, evict or both.
          type: object
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            status: {type: object}
            spec:
              type: object
              properties:
                coolDownSeconds: {description: How long after the last trigger nothing is undone., type: integer, format: int32, default: 300}
                throttle:
                  type: object
                  properties:
                    cpuThrottle:
                      type: object
                      properties:
                        minCPURatio: {description: "The least quota, in percent of the container's limit.", type: integer, format: int32}
                        stepCPURatio: {description: 'By how many percent each cycle changes a quota.', type: integer, format: int32}
                    memoryThrottle:
                      description: Inlay ignores this.
                      type: object
                      properties:
                        forceGC: {type: boolean}
                eviction:
                  type: object
                  properties:
                    terminationGracePeriodSeconds: {description: Without it each pod keeps its own., type: integer, format: int32}
                description: {type: string}
