apiVersion: v1
kind: ConfigMap
metadata: {{- include "regatta.metadata" . | nindent 2 }}
data:
  regatta.yaml: | {{- include "regatta.settings" . | nindent 4 }}
