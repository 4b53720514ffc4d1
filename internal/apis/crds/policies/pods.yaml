# The scheduler and the nodes act on a pod's allocation, and quotas on its labels, so its owner may not write them.
# Writers are known by their rights in the whole cluster and not by name, which lets HAMi's components go on working.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: inlay-pods
spec:
  matchConstraints:
    resourceRules:
      # A status update and a Binding can carry annotations too.
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods, pods/status, pods/binding, bindings]}
  matchConditions:
    # Nearly every request ends here.
    - name: touches-metadata
      expression: >-
        request.operation == 'UPDATE'
        ? object.metadata.?annotations != oldObject.metadata.?annotations || object.metadata.?labels != oldObject.metadata.?labels
        : has(object.metadata.annotations)
        && object.metadata.annotations.exists(k, k.startsWith('hami.io/') || k in ['inlay.dev/group-next'])
        && !(request.kind.kind == 'Binding' && authorizer.group('').resource('pods').subresource('binding').check('create').allowed())
  variables:
    - name: before
      expression: "request.operation == 'UPDATE' ? oldObject.metadata.?annotations.orValue({}) : {}"
    - name: after
      expression: object.metadata.?annotations.orValue({})
    - name: written
      expression: >-
        (variables.after.filter(k, !(k in variables.before) || variables.before[k] != variables.after[k])
        + variables.before.filter(k, !(k in variables.after))).filter(k,
        k.matches('^hami[.]io/(vgpu-node|vgpu-time|bind-phase|bind-time|.+-devices-allocated|.+-devices-to-allocate)$')
        || k in ['inlay.dev/group-next'])
    - name: byScheduler
      expression: authorizer.group('').resource('pods').subresource('binding').check('create').allowed()
    - name: byDevicePlugin
      expression: authorizer.group('').resource('nodes').check('patch').allowed()
  validations:
    # A controller may have a scheduler's rights, as that of DaemonSets does, but it only copies a user's template.
    - expression: >-
        size(variables.written) == 0 || (request.operation == 'CREATE'
        ? !has(object.metadata.ownerReferences) && variables.byScheduler
        : variables.written.all(k, k in ['hami.io/bind-phase'] || k.endsWith('-to-allocate')) && variables.byDevicePlugin || variables.byScheduler)
      messageExpression: >-
        'only a scheduler may write a pod\'s allocation, such as annotation ' + variables.written[0]
        + (request.operation == 'CREATE' ? '; remove it' : '; leave it as it is')
      reason: Forbidden
    - expression: >-
        request.operation != 'UPDATE' || !has(oldObject.spec.nodeName)
        || object.metadata.?labels[?'quota.scheduling.koordinator.sh/name'].orValue('')
        == oldObject.metadata.?labels[?'quota.scheduling.koordinator.sh/name'].orValue('')
        || variables.byScheduler
      message: label quota.scheduling.koordinator.sh/name cannot change once the pod has a node; create a new pod instead
      reason: Forbidden
    - expression: >-
        request.operation != 'UPDATE'
        || (object.metadata.?labels[?'quota.scheduling.koordinator.sh/preemptible'].orValue('') == 'false')
        == (oldObject.metadata.?labels[?'quota.scheduling.koordinator.sh/preemptible'].orValue('') == 'false')
        || variables.byScheduler
      message: label quota.scheduling.koordinator.sh/preemptible cannot change; create a new pod instead
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: inlay-pods
spec:
  policyName: inlay-pods
  validationActions: [Deny]
