# Regatta's settings, each at its default. Use a copy with `regatta serve --config FILE`, and keep only what you change.
# A variable named in a comment wins over this file. An unknown setting is an error.

# The address to serve on. REGATTA_LISTEN
listen: 127.0.0.1:8999

# Serve HTTPS with these PEM files, which are read once at the start.
# tls:
#   certificate: /etc/regatta/tls.crt
#   key: /etc/regatta/tls.key

# Origins whose web pages may call the API, such as https://ui.example.com. "*" allows all.
corsOrigins: []

# Count login attempts by the last address in X-Forwarded-For. Set this only behind a proxy that writes the header.
trustForwardedFor: false

# How often a quiet stream sends something, and checks that its token still holds. Keep it under a proxy's idle limit.
heartbeat: 15s

# PostgreSQL 14 or later. Add ?sslmode=verify-full&sslrootcert=FILE for TLS. REGATTA_DATABASE_URL, or DATABASE_URL
# databaseUrl: postgres://regatta:PASSWORD@localhost/regatta

# The most connections that one server opens. Logs have their own, so that a flood of them holds up nothing else.
databaseConnections: 16
logConnections: 8

# The password of `root`, used only at the first start. Without one, a random one is shown once. REGATTA_ROOT_PASSWORD
# rootPassword: PASSWORD

# Encrypts stored secrets: at least 32 random characters, the same on every replica. Without one, a key is made and
# kept in ~/.local/share/regatta/secret.key. Secrets cannot be read without their key. REGATTA_SECRET_KEY
# secretKey: KEY

# `text` or `json`. REGATTA_LOG sets the level, such as `debug` or `info,regatta::executor=debug`.
logFormat: text

# The cluster named `default`.
cluster:
  # `kubernetes`; `local`, which runs every user's commands as this server's own processes; or `none`.
  backend: kubernetes
  # Without this file, KUBECONFIG is used, or else the pod's own identity.
  # kubeconfig: /etc/regatta/kubeconfig
  # Where queues without a namespace run their jobs. The default is the context's, or `regatta-jobs` in a pod.
  # namespace: batch
  # For jobs that can run with or without an operator and do not say: `auto` (the default), `always` or `never`.
  # operators: auto
  # PriorityClasses, each with the lowest job priority that gets it. None is needed.
  priorityClasses: {}
  # Publishes the ports that jobs mark with `ingress: true` as NAME-JOB.DOMAIN. Regatta adds no authentication.
  # ingress:
  #   domain: jobs.example.com
  #   className: nginx
  #   tlsSecret: jobs-wildcard
  #   annotations: {}

limits:
  # The most log text kept for one job. Past it, the first half and the latest half are kept.
  logBytesPerJob: 256Mi
  # Logs are dropped a whole day (UTC) at a time, once they are this old.
  logRetention: 30d
  # How far back /events can be resumed. Each job keeps its own events for as long as it exists.
  eventFeedRetention: 7d
  # Failed logins allowed in one window for one account from one address. An address gets ten times as many in all.
  loginAttempts: 10
  loginWindow: 5m
  # How long the token from a login lasts.
  loginLifetime: 30d
  # The most runs that one cluster holds at once. Further jobs wait in their queues.
  runsPerCluster: 5000
  # How long after an executor falls silent another may take its cluster over.
  executorHold: 10s

executor:
  # How long a run may be unable to start, for a missing image or Secret or a refusal by the cluster, before it fails.
  startGrace: 2m
  # The same for a volume or a pod's network.
  mountGrace: 5m
  # A log stream that is silent for this long is opened again.
  logSilence: 30s
  # How long to keep trying to read the log of a container that has ended, before marking a gap.
  logDrain: 1m
  # How often the watched objects are listed afresh.
  resync: 5m
  # The deadline of each call to the API server.
  callTimeout: 30s
