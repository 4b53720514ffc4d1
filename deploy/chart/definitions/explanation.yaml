# Copied by "make manifests" from internal/apis/crds/explanation.yaml. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: explanations.inlay.dev
spec:
  group: inlay.dev
  scope: Namespaced
  names: {kind: Explanation, plural: explanations, singular: explanation}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          description: A question from "inlayctl explain". The scheduler answers it, and deletes it soon after.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              minProperties: 1
              maxProperties: 1
              properties:
                pod: {type: string, maxLength: 253, description: The name of a pod in this namespace.}
                manifest: {type: string, maxLength: 262144, description: A Pod in JSON.}
                queue:
                  type: object
                  description: Asks for the waiting workloads of this namespace, or of all.
                  properties:
                    allNamespaces: {type: boolean}
                saveUsage: {type: boolean, enum: [true], description: Asks that the UsageRecords be brought up to now.}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
---
# RBAC cannot say "whoever may read pods", so everybody may ask and this policy narrows that down.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: inlay-explain
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [inlay.dev], apiVersions: ["*"], operations: [CREATE], resources: [explanations]}
  validations:
    - expression: >-
        has(object.spec.queue) || has(object.spec.saveUsage) ||
        authorizer.group('').resource('pods').namespace(request.namespace).check('get').allowed()
      message: only those who may get pods in this namespace may ask about them
      reason: Forbidden
    - expression: >-
        !has(object.spec.queue) ||
        authorizer.group('').resource('pods').namespace(object.spec.queue.?allNamespaces.orValue(false) ? '' : request.namespace).check('list').allowed()
      message: only those who may list a namespace's pods may see its waiting workloads
      reason: Forbidden
    - expression: >-
        !has(object.spec.saveUsage) || authorizer.group('inlay.dev').resource('usagerecords').check('list').allowed()
      message: only those who may list UsageRecords may have them saved
      reason: Forbidden
    - expression: '!has(object.metadata.finalizers)'
      message: an Explanation may not have finalizers
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: inlay-explain
spec:
  policyName: inlay-explain
  validationActions: [Deny]
---
# There is no list or watch: an answer can be read only under the random name that its asker chose.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: inlay-explain
rules:
  - {apiGroups: [inlay.dev], resources: [explanations], verbs: [create, get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: inlay-explain
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: inlay-explain}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
