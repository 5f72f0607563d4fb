# Regatta's settings, each at its default. Use a copy with `regatta serve --config FILE`, and keep only what you change.
# A variable named in a comment wins over this file. An unknown setting is an error.

# The address to serve on. REGATTA_LISTEN
listen: 127.0.0.1:8999

# The address at which browsers reach the server. Single sign-on comes back to it, and with https, cookies are Secure.
# publicUrl: https://regatta.example.com

# The host, with or without a port, at which other replicas reach this one to pass a session on (REGATTA_PEER_ADDRESS).
# The default is that of `listen`, or this machine's name if it listens on all addresses.
# peerAddress: 10.0.0.5

# Single sign-on. Register PUBLIC_URL/sso/callback with the issuer. Only `issuer` and `clientId` are required.
# oidc:
#   issuer: https://login.example.com
#   clientId: regatta
#   clientSecret: SECRET        # REGATTA_OIDC_CLIENT_SECRET
#   audience: regatta           # of bearer tokens; the default is clientId
#   scopes: openid email profile
#   usernameClaim: email
#   subjectClaim: sub           # what an account is tied to; `uid` for Okta
#   groupsClaim: groups
#   adminGroup: platform        # its members are administrators, and other single sign-on accounts are not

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

# A way past a pooler in transaction mode, used to migrate and to drop old logs. REGATTA_MIGRATION_URL
# migrationUrl: postgres://regatta:PASSWORD@localhost:5432/regatta

# The most connections that one server opens. Logs have their own, so that a flood of them holds up nothing else.
# For the same reason, a quarter of databaseConnections is kept for lists and reports.
databaseConnections: 16
logConnections: 8

# The password of `root`, used only at the first start. Without one, a random one is shown once. REGATTA_ROOT_PASSWORD
# rootPassword: PASSWORD

# Encrypts stored secrets: at least 32 random characters, the same on every replica. Without one, a key is made and
# kept in ~/.local/share/regatta/secret.key. Secrets cannot be read without their key. REGATTA_SECRET_KEY
# secretKey: KEY

# `text` or `json`. REGATTA_LOG sets the level, such as `debug` or `info,regatta::executor=debug`.
logFormat: text

# How to reach the cluster named `default`. Its other settings are in the API, like those of every cluster.
cluster:
  # `kubernetes`; `local`, which runs every user's commands as this server's own processes; or `none`.
  backend: kubernetes
  # Without this file, KUBECONFIG is used, or else the pod's own identity.
  # kubeconfig: /etc/regatta/kubeconfig
  # Where queues without a namespace run their jobs. The default is the context's, or `regatta-jobs` in a pod.
  # namespace: batch

# What the kubeconfigs that administrators add through the API may use of this server.
kubeconfigs:
  # Paths of certificates, keys and tokens.
  allowFiles: false
  # Credential plug-ins by their exact `command`, such as `aws`, and the variables that may be set for them.
  execCommands: []
  execVariables: []

webhooks:
  # URLs at or below which users may have webhooks, such as https://hooks.example.com/regatta. For
  # notifications in Slack, add https://hooks.slack.com/services.
  allow: []

# The mail server for notifications. With `domains`, mail goes only to those.
# mail: {url: "smtps://USER:PASSWORD@mail.example.org", from: regatta@example.org, domains: [example.org]}

# New code, outputs and checkpoints go to S3 in place of the database, and so do the logs of jobs that have ended.
# Credentials come from the AWS_* variables.
# storage: {url: "s3://BUCKET/PREFIX", endpoint: "https://s3.example.org"}

limits:
  # The most log text kept for one job. Past it, the first half and the latest half are kept.
  logBytesPerJob: 256Mi
  # Logs are dropped a whole day (UTC) at a time, once they are this old.
  logRetention: 30d
  # How far back /events can be resumed. Each job keeps its own events for as long as it exists.
  eventFeedRetention: 7d
  # A job is deleted, with its runs, events and log, this long after it has ended. Its usage records stay.
  jobRetention: 90d
  auditRetention: 400d
  # Failed logins allowed in one window for one account from one address. An address gets ten times as many in all.
  loginAttempts: 10
  loginWindow: 5m
  # How long the token from a login lasts.
  loginLifetime: 30d
  # The most that one folder of `code` may hold.
  codeBytes: 512Mi
  codeFiles: 100000
  # The most that one job may store as outputs, and again as checkpoints.
  resultBytesPerJob: 20Gi
  resultFilesPerJob: 100000
  # All of one user's code, outputs and checkpoints. Equal content counts once.
  storedBytesPerUser: 200Gi
  # Code that no job has, and uploads that were never finished, are removed this long after their last use.
  uploadRetention: 1d
  # The most runs that one cluster holds at once. Further jobs wait in their queues.
  runsPerCluster: 5000
  # The most shells, copies and port-forwards that one user has open at once, over all replicas.
  sessionsPerUser: 16
  # How long after an executor falls silent another may take its cluster over. Up to 8s, it is the same for
  # the replica that schedules.
  executorHold: 10s

executor:
  # Limits on calls to each cluster's API server. Log requests have the same rate again, apart from the others.
  callsPerSecond: 500
  parallelCalls: 32
  # How many runs have their objects created at once.
  parallelStarts: 16
  # How many pods of a cluster get or give files at once.
  parallelTransfers: 8
  # How many pods' programs are waited for over a standing connection. The others are asked every 20 seconds.
  agentConnections: 200
  # The most sessions that a cluster has at once. Its forwarded connections may be four times as many.
  sessions: 200
  # How often the outputs and checkpoints of a running program are stored.
  resultsInterval: 3m
  # Regatta's image. Jobs that need the agent copy it from there, unless their cluster has an `agentImage`.
  # agentImage: registry.example.com/regatta:0.2.0
  # How many logs are followed at once. The others are read every few seconds.
  logStreams: 1500
  # How long one watch lasts. Keep it under the idle limit of any load balancer before the API server.
  watchTimeout: 50s
  # A log stream that is silent for this long is opened again. While the log stays quiet, the time doubles up to 3 times.
  logSilence: 30s
  # How long to keep trying to read the log of a container that has ended, before marking a gap. A run that
  # is ending waits five times as long for its log to be stored, not counting outages of the server.
  logDrain: 1m
  # How often the watched objects are listed afresh, and the agent's unused ConfigMaps are removed.
  resync: 5m
  # The deadline of each call to the API server.
  callTimeout: 30s
