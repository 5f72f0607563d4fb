{{- if eq .Values.mode "server" }}
apiVersion: v1
kind: Service
metadata: {{- include "regatta.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "regatta.selector" . | nindent 4 }}
  ports:
    - name: {{ if .Values.settings.tls }}https{{ else }}http{{ end }}
      port: {{ .Values.service.port }}
      targetPort: http
{{- end }}
