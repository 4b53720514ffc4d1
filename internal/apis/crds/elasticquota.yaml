apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: elasticquotas.scheduling.sigs.k8s.io
  annotations:
    # The API server demands this of every group under k8s.io.
    api-approved.kubernetes.io: unapproved, this is the group in which Koordinator keeps its quotas
spec:
  group: scheduling.sigs.k8s.io
  scope: Namespaced
  names: {kind: ElasticQuota, plural: elasticquotas, singular: elasticquota, shortNames: [eq, eqs]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      # There is no status subresource: one patch carries the status and the annotations.
      additionalPrinterColumns:
        - {name: Parent, type: string, jsonPath: '.metadata.labels.quota\.scheduling\.koordinator\.sh/parent'}
        - {name: Min, type: string, jsonPath: .spec.min}
        - {name: Max, type: string, jsonPath: .spec.max}
        - {name: Used, type: string, jsonPath: .status.used}
        - {name: Waiting, type: string, jsonPath: '.metadata.annotations.inlay\.dev/waiting-pods'}
        - {name: Runtime, type: string, priority: 1, jsonPath: '.metadata.annotations.quota\.scheduling\.koordinator\.sh/runtime'}
        - {name: Tree, type: string, priority: 1, jsonPath: '.metadata.labels.quota\.scheduling\.koordinator\.sh/tree-id'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: A team's share of the cluster. Its name is unique across namespaces, and its labels place it in a tree.
          type: object
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              properties:
                min:
                  description: What the quota is promised. Others may borrow the part that it leaves idle.
                  type: object
                  additionalProperties: &quantity
                    x-kubernetes-int-or-string: true
                    anyOf: [{type: integer}, {type: string}]
                    maxLength: 64
                    # Narrower than usual: a fractional exponent cannot be read back, and a long one takes minutes.
                    pattern: '^[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$'
                max:
                  description: The most that the quota may use. A resource that is not listed is neither limited nor counted.
                  type: object
                  additionalProperties: *quantity
            status:
              type: object
              properties:
                used:
                  description: What the placed pods of the quota and of those below it hold.
                  type: object
                  additionalProperties: *quantity
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: elasticquotaprofiles.quota.koordinator.sh
spec:
  group: quota.koordinator.sh
  scope: Namespaced
  names: {kind: ElasticQuotaProfile, plural: elasticquotaprofiles, singular: elasticquotaprofile, shortNames: [eqp]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Quota, type: string, jsonPath: .spec.quotaName}
        - {name: Ratio, type: string, jsonPath: .spec.resourceRatio}
        - {name: Tree, type: string, jsonPath: '.metadata.labels.quota\.scheduling\.koordinator\.sh/tree-id'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: Keeps the top quota of a separate tree as large as a set of nodes.
          type: object
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              required: [quotaName, nodeSelector]
              properties:
                quotaName:
                  description: The quota to keep, in the profile's namespace.
                  type: string
                  minLength: 1
                quotaLabels:
                  description: Labels for that quota, such as is-parent.
                  type: object
                  additionalProperties: {type: string}
                resourceRatio:
                  description: The part of the nodes that the tree gets, above 0 and up to 1. Anything else means 1.
                  type: string
                nodeSelector:
                  description: The tree's nodes. Its pods run only on these.
                  type: object
                  x-kubernetes-map-type: atomic
                  properties:
                    matchLabels:
                      type: object
                      additionalProperties: {type: string}
                    matchExpressions:
                      type: array
                      items:
                        type: object
                        required: [key, operator]
                        properties:
                          key: {type: string}
                          operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist]}
                          values: {type: array, items: {type: string}}
            status: {type: object}
