{{- $rbac := .Values.rbac }}
{{- if and $rbac.create (include "regatta.runsJobs" .) (or $rbac.nodes $rbac.impersonate.users) }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "regatta.qualifiedName" . | quote }}
  labels: {{- include "regatta.labels" . | nindent 4 }}
rules:
  {{- if $rbac.nodes }}
  - {apiGroups: [""], resources: [nodes, pods], verbs: [list, watch]}
  {{- end }}
  {{- /* An empty list of names would stand for everyone, so it gets no rule. */}}
  {{- range $kind, $names := $rbac.impersonate }}
  {{- if $names }}
  - {apiGroups: [""], resources: [{{ $kind }}], verbs: [impersonate], resourceNames: {{ toJson $names }}}
  {{- end }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "regatta.qualifiedName" . | quote }}
  labels: {{- include "regatta.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "regatta.qualifiedName" . | quote }}}
subjects: {{- include "regatta.subjects" . | nindent 2 }}
{{- end }}
