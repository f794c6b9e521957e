{{- if (.Values.nodeCondition).enabled }}
{{- $account := include "nvgpu.account" . }}
{{- if not .Values.serviceAccountName }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "nvgpu.metadata" (dict "root" .) | nindent 2 }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "nvgpu.clusterMetadata" . | nindent 2 }}
rules:
  - { apiGroups: [""], resources: [nodes/status], verbs: [patch] }
  - { apiGroups: [""], resources: [events], verbs: [create] }
  {{- if .Values.nodeCondition.readPods }}
  - { apiGroups: [""], resources: [pods], verbs: [get] }
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- include "nvgpu.clusterMetadata" . | nindent 2 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "nvgpu.clusterName" . | quote }} }
subjects:
  - { kind: ServiceAccount, name: {{ quote $account }}, namespace: {{ quote .Release.Namespace }} }
{{- if .Values.nodeCondition.admissionPolicy }}
---
# RBAC cannot say "your own node". A pod's token names its node, and this policy holds the account to that.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- include "nvgpu.clusterMetadata" . | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - { apiGroups: [""], apiVersions: [v1], resources: [nodes/status], operations: [UPDATE] }
      - { apiGroups: [""], apiVersions: [v1], resources: [events], operations: [CREATE] }
  matchConditions:
    - name: the-exporter
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ $account }}"
  variables:
    - name: node
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"][?0].orValue("")
    - { name: isEvent, expression: request.resource.resource == "events" }
    - { name: ours, expression: "['GpuFailed', 'GpuNeedsReset', 'GpuNeedsReboot', 'GpuNeedsReplacement']" }
    - { name: new, expression: dyn(object) }
    - { name: old, expression: dyn(oldObject) }
  validations:
    - message: nvgpu-exporter needs the token of a pod, which names its node from Kubernetes 1.30 on
      reason: Forbidden
      expression: variables.node != ""
    - message: nvgpu-exporter may write only for its own node
      reason: Forbidden
      expression: >-
        variables.isEvent
        ? variables.new.source.host == variables.node
          && variables.new.involvedObject.kind in ["Node", "Pod"]
          && (variables.new.involvedObject.kind == "Pod" || variables.new.involvedObject.name == variables.node)
        : variables.new.metadata.name == variables.node
    # A patch of the status can change labels and annotations too.
    - message: nvgpu-exporter may change nothing but the conditions about GPUs
      reason: Forbidden
      expression: >-
        variables.isEvent
        || ["labels", "annotations", "finalizers", "ownerReferences"].all(
          key, variables.new.metadata[?key] == variables.old.metadata[?key])
        && [variables.new.status, variables.old.status].all(status, status.all(
          key, key == "conditions" || variables.new.status[?key] == variables.old.status[?key]))
        && variables.new.status.?conditions.orValue([]).filter(each, !(each.type in variables.ours))
        == variables.old.status.?conditions.orValue([]).filter(each, !(each.type in variables.ours))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{- include "nvgpu.clusterMetadata" . | nindent 2 }}
spec:
  policyName: {{ include "nvgpu.clusterName" . | quote }}
  validationActions: [Deny]
{{- end }}
{{- end }}
