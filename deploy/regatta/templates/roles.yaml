{{- if and .Values.rbac.create (include "regatta.runsJobs" .) }}
{{- $run := "[create, get, list, watch, patch, delete]" }}
{{- $with := .Values.rbac.integrations }}
{{- range .Values.jobNamespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "regatta.qualifiedName" $ | quote }}
  namespace: {{ quote . }}
  labels: {{- include "regatta.labels" $ | nindent 4 }}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: {{ $run }}}
  {{- /* A Job's next run is told which of its indexes have finished. */}}
  - {apiGroups: [batch], resources: [jobs/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, patch, delete]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  {{- /* Files travel through an exec, and users reach their own jobs through these two. */}}
  - {apiGroups: [""], resources: [pods/exec, pods/portforward], verbs: [create, get]}
  {{- /* These go with the run's main object. `get` finds one again when the answer to its creation was lost. */}}
  - {apiGroups: [""], resources: [configmaps, secrets, services], verbs: [create, get]}
  {{- /* The agent's ConfigMaps belong to no run, and are removed once no run uses them. */}}
  - {apiGroups: [""], resources: [configmaps], verbs: [list, delete]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
  {{- /* Jobs are charged for the devices that these give. */}}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates], verbs: [list]}
  {{- if $.Values.rbac.podDryRun }}
  - {apiGroups: [""], resources: [pods], verbs: [create]}
  {{- end }}
  {{- if $with.ingress }}
  - {apiGroups: [networking.k8s.io], resources: [ingresses], verbs: [create, get]}
  {{- end }}
  {{- if $with.volcano }}
  - {apiGroups: [scheduling.volcano.sh], resources: [podgroups], verbs: [create, get]}
  {{- end }}
  {{- if $with.kueue }}
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [list]}
  {{- end }}
  {{- if $with.kubeflow }}
  - apiGroups: [kubeflow.org]
    resources: [pytorchjobs, tfjobs, paddlejobs, xgboostjobs, jaxjobs, mpijobs]
    verbs: {{ $run }}
  {{- end }}
  {{- if $with.paddle }}
  - {apiGroups: [batch.paddlepaddle.org], resources: [paddlejobs], verbs: {{ $run }}}
  {{- end }}
  {{- if $with.trainer }}
  - {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: {{ $run }}}
  {{- end }}
  {{- if $with.jobset }}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: {{ $run }}}
  {{- else if $with.trainer }}
  {{- /* A TrainJob's pods are traced to it through its JobSet. */}}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get]}
  {{- end }}
  {{- if $with.ray }}
  - {apiGroups: [ray.io], resources: [rayjobs], verbs: {{ $run }}}
  - {apiGroups: [ray.io], resources: [rayclusters], verbs: [get]}
  {{- end }}
  {{- if $with.spark }}
  - {apiGroups: [sparkoperator.k8s.io], resources: [sparkapplications], verbs: {{ $run }}}
  {{- end }}
  {{- if $with.argo }}
  - {apiGroups: [argoproj.io], resources: [workflows], verbs: {{ $run }}}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "regatta.qualifiedName" $ | quote }}
  namespace: {{ quote . }}
  labels: {{- include "regatta.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "regatta.qualifiedName" $ | quote }}}
subjects: {{- include "regatta.subjects" $ | nindent 2 }}
{{- end }}
{{- end }}
