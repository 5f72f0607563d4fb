{{- $isServer := eq .Values.mode "server" }}
{{- $keys := ternary "the keys databaseUrl and secretKey" "the key token" $isServer }}
{{- $secret := required (printf "set existingSecret to the name of a Secret with %s" $keys) .Values.existingSecret | quote }}
{{- $scheme := ternary "HTTPS" "HTTP" (and $isServer (not (empty .Values.settings.tls))) }}
{{- $listen := printf "%s:8999" .Values.listenAddress }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "regatta.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "regatta.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "regatta.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- /* Settings are read once, so a change must replace the pods. */}}
        checksum/settings: {{ include "regatta.settings" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ include "regatta.serviceAccount" . | quote }}
      automountServiceAccountToken: {{ not (empty (include "regatta.runsJobs" .)) }}
      enableServiceLinks: false
      securityContext: {{ toJson .Values.podSecurityContext }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity:
        {{- if .Values.affinity }}
        {{- toYaml .Values.affinity | nindent 8 }}
        {{- else }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "regatta.selector" . | nindent 20 }}
        {{- end }}
      containers:
        - name: {{ .Values.mode }}
          image: {{ include "regatta.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          {{- if $isServer }}
          args: [serve, --config=/etc/regatta/settings/regatta.yaml]
          env:
            - {name: REGATTA_LISTEN, value: {{ quote $listen }}}
            - name: REGATTA_PEER_ADDRESS
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: REGATTA_DATABASE_URL
              valueFrom: {secretKeyRef: {name: {{ $secret }}, key: databaseUrl}}
            - name: REGATTA_SECRET_KEY
              valueFrom: {secretKeyRef: {name: {{ $secret }}, key: secretKey}}
            - name: REGATTA_ROOT_PASSWORD
              valueFrom: {secretKeyRef: {name: {{ $secret }}, key: rootPassword, optional: true}}
            - name: REGATTA_MIGRATION_URL
              valueFrom: {secretKeyRef: {name: {{ $secret }}, key: migrationUrl, optional: true}}
          {{- else }}
          args:
            - executor
            - --config=/etc/regatta/settings/regatta.yaml
            - {{ required "set serverUrl to the address of the Regatta server" .Values.serverUrl | printf "--url=%s" | quote }}
            - {{ printf "--listen=%s" $listen | quote }}
          env:
            - name: REGATTA_TOKEN
              valueFrom: {secretKeyRef: {name: {{ $secret }}, key: token}}
          {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8999}
          {{- /* A server answers only once it has migrated the database, for which this leaves ten minutes. */}}
          startupProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: {{ ternary "/readyz" "/healthz" $isServer }}, port: http, scheme: {{ $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 5
          {{- if $isServer }}
          {{- /* New connections keep coming until every proxy has heard that the pod is going. */}}
          lifecycle:
            preStop: {exec: {command: [sleep, "5"]}}
          {{- end }}
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/regatta/settings, readOnly: true}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - {name: settings, configMap: {name: {{ include "regatta.name" . }}}}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
