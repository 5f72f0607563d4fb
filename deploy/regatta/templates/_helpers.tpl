{{- define "regatta.name" -}}
{{- $name := ternary .Release.Name (printf "%s-regatta" .Release.Name) (contains "regatta" .Release.Name) -}}
{{- $name | trunc 63 | trimSuffix "-" -}}
{{- end }}

{{/* For objects outside the release's namespace, where releases of one name could meet. */}}
{{- define "regatta.qualifiedName" -}}
{{ .Release.Namespace }}:{{ include "regatta.name" . }}
{{- end }}

{{- define "regatta.serviceAccount" -}}
{{- if .Values.serviceAccount.create -}}
{{ .Values.serviceAccount.name | default (include "regatta.name" .) }}
{{- else -}}
{{ required "set serviceAccount.name, or let the chart create the account" .Values.serviceAccount.name }}
{{- end -}}
{{- end }}

{{- define "regatta.selector" -}}
app.kubernetes.io/name: regatta
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: {{ .Values.mode }}
{{- end }}

{{- define "regatta.labels" -}}
{{ include "regatta.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "regatta.metadata" -}}
name: {{ include "regatta.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "regatta.labels" . | nindent 2 }}
{{- end }}

{{- define "regatta.subjects" -}}
- kind: ServiceAccount
  name: {{ include "regatta.serviceAccount" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{/* Empty when jobs run only on other clusters. */}}
{{- define "regatta.runsJobs" -}}
{{- if ne (toString .Values.settings.cluster.backend) "none" }}true{{ end -}}
{{- end }}

{{- define "regatta.image" -}}
{{ required "set image.repository to where you have pushed Regatta's image" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "regatta.settings" -}}
{{- $settings := deepCopy .Values.settings -}}
{{- range list "databaseUrl" "migrationUrl" "rootPassword" "secretKey" -}}
  {{- if hasKey $settings . -}}
    {{- fail (printf "settings.%s would be readable in a ConfigMap; put it in the Secret that existingSecret names" .) -}}
  {{- end -}}
{{- end -}}
{{- if hasKey $settings "listen" -}}
  {{- fail "settings.listen has no effect here; use listenAddress and service.port" -}}
{{- end -}}
{{- if hasKey $settings.cluster "namespace" -}}
  {{- fail "settings.cluster.namespace comes from jobNamespaces; put that namespace first there" -}}
{{- end -}}
{{- if include "regatta.runsJobs" . -}}
  {{- if has .Release.Namespace .Values.jobNamespaces -}}
    {{- fail (printf "jobs in %s could reach Regatta's own Secret; take it out of jobNamespaces, or install elsewhere" .Release.Namespace) -}}
  {{- end -}}
  {{- if eq .Values.mode "server" -}}
    {{- $_ := set $settings.cluster "namespace" (first .Values.jobNamespaces) -}}
  {{- end -}}
  {{- /* Jobs' pods lack the secrets that a private image needs. */ -}}
  {{- if and .Values.agentFromImage (not .Values.image.pullSecrets) -}}
    {{- $settings = merge $settings (dict "executor" (dict "agentImage" (include "regatta.image" .))) -}}
  {{- end -}}
{{- else if eq .Values.mode "executor" -}}
  {{- fail "an executor needs settings.cluster.backend to be kubernetes" -}}
{{- end -}}
{{- toYaml $settings -}}
{{- end }}
