{{- if gt (int .Values.replicas) 1 }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "regatta.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  {{- /* No server is ready while the database is down, and that must not hold up the draining of a node. */}}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "regatta.selector" . | nindent 6 }}
{{- end }}
