# `server`, or `executor` for a cluster that a server elsewhere cannot reach.
mode: server

image:
  # Required: where you have pushed the image that the Dockerfile builds.
  repository: ""
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

# Jobs that move files copy Regatta's agent from this image, so their nodes must be able to pull it.
# With `false`, or with pullSecrets, the agent comes from ConfigMaps.
agentFromImage: true

# Every server answers the API. Of several executors, one works and the others stand by.
# With more than one, a PodDisruptionBudget lets them be evicted only one at a time.
replicas: 1

# Required: a Secret in the release's namespace, with these keys.
#   server:   databaseUrl and secretKey, and optionally rootPassword and migrationUrl
#   executor: token
existingSecret: ""

# Required for an executor: the server's address, such as https://regatta.example.com.
serverUrl: ""

# Where jobs may run. They must exist, and the release's own may not be among them.
# A server uses the first for queues that name none. An executor is told by its server.
jobNamespaces: [regatta-jobs]

# The settings file; see config/regatta.yaml. An executor reads `cluster`, `executor` and `logFormat`.
settings:
  logFormat: json
  cluster:
    # `none` makes a server that runs jobs only on other clusters, and gets no rights on this one.
    backend: kubernetes

# Use "[::]" where pods have IPv6 addresses.
listenAddress: 0.0.0.0

serviceAccount:
  create: true
  # The default is the name of the other objects.
  name: ""
  annotations: {}

rbac:
  create: true
  # List and watch nodes, and the pods of all namespaces. Without it, jobs are admitted by quota alone.
  nodes: true
  # Try each job's pods as a dry run, so that a refusal shows sooner. RBAC cannot tell a dry run from a real creation,
  # so this allows creating pods in the job namespaces.
  podDryRun: false
  # For a cluster with `impersonate: true`: the owners of jobs, and all of their groups.
  # They are listed by name because the right to act as anyone is the right to do anything.
  impersonate:
    users: []
    groups: []
  # Rights in the job namespaces beyond plain Jobs. A right over a kind that is not installed allows nothing.
  integrations:
    ingress: true
    volcano: true
    kueue: true
    kubeflow: true
    paddle: true
    trainer: true
    jobset: true
    ray: true
    spark: true
    argo: true

# Server only.
service:
  type: ClusterIP
  port: 8999
  annotations: {}

# Server only.
ingress:
  enabled: false
  host: ""
  className: ""
  # A Secret with the host's certificate.
  tlsSecret: ""
  # Yours are added to these. Set one to another value to change it, or to null to remove it.
  annotations:
    # nginx refuses a body above 1 MiB unless told otherwise, and the server takes up to 64 MiB.
    # The first is for ingress-nginx, and the second for F5's NGINX Ingress Controller.
    nginx.ingress.kubernetes.io/proxy-body-size: 64m
    nginx.org/client-max-body-size: 64m

resources:
  requests: {cpu: 100m, memory: 256Mi}

# A platform that assigns user ids needs `runAsUser`, `runAsGroup` and `fsGroup` set to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}

podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
# The default prefers a node for each replica.
affinity: {}
priorityClassName: ""

# In Kubernetes' own form: for REGATTA_LOG, a database's CA, or the files of `settings.tls`.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
