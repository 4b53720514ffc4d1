{{- if ne (toString .Values.protectAllocations) "false" }}
# Cards and quota count as free once a claim has no allocation or is gone, whatever still runs, so its owner may not
# bring that about. As in inlay-pods, writers are known by their rights in the whole cluster.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: inlay-claims
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [resource.k8s.io], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [resourceclaims, resourceclaims/status]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/status]}
  matchConditions:
    - name: concerns-a-claim-and-is-not-from-a-scheduler
      expression: >-
        (request.kind.kind != 'Pod' || object.?status.?extendedResourceClaimStatus != oldObject.?status.?extendedResourceClaimStatus)
        && !authorizer.group('').resource('pods').subresource('binding').check('create').allowed()
  variables:
    - name: updatesClaim
      expression: request.kind.kind == 'ResourceClaim' && request.operation == 'UPDATE'
    - name: byController
      expression: authorizer.group('resource.k8s.io').resource('resourceclaims').subresource('status').check('update').allowed()
  validations:
    - expression: request.kind.kind != 'Pod'
      message: only a scheduler may write a pod's status.extendedResourceClaimStatus
      reason: Forbidden
    # Such a claim is not charged, since its pod is. The claim controller would copy the annotation from a user's template.
    - expression: >-
        request.kind.kind == 'Pod' || object.metadata.?annotations[?'resource.kubernetes.io/extended-resource-claim'].orValue('')
        == (variables.updatesClaim ? oldObject.metadata.?annotations[?'resource.kubernetes.io/extended-resource-claim'].orValue('') : '')
      message: only a scheduler may write the annotation resource.kubernetes.io/extended-resource-claim
      reason: Forbidden
    - expression: >-
        !variables.updatesClaim
        || object.?status.?allocation == oldObject.?status.?allocation && object.?status.?reservedFor == oldObject.?status.?reservedFor
        || variables.byController
      message: only a scheduler or the claim controller may change a claim's status.allocation and status.reservedFor
      reason: Forbidden
    - expression: >-
        !variables.updatesClaim || !oldObject.?status.?allocation.hasValue()
        || 'resource.kubernetes.io/delete-protection' in object.metadata.?finalizers.orValue([])
        || !('resource.kubernetes.io/delete-protection' in oldObject.metadata.?finalizers.orValue([]))
        || variables.byController
      message: a claim keeps the finalizer resource.kubernetes.io/delete-protection while it has devices; delete its pods first
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: inlay-claims
spec:
  policyName: inlay-claims
  validationActions: [Deny]
{{- end }}
