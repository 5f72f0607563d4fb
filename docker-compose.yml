# Regatta on one machine. docs/operations/installation.md shows how to put the three secrets in `.env`.
#
#   docker compose up -d                        PostgreSQL and the server; jobs wait until a cluster is added
#   docker compose --profile kubernetes up -d   also a one-node k3s, as the cluster `default`
name: regatta

x-k3s-image: &k3s-image rancher/k3s:v1.34.1-k3s1

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: regatta
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    volumes:
      - postgres:/var/lib/postgresql/data
    networks: [database]
    shm_size: 256m
    healthcheck:
      # Over TCP, which stays closed while the first start is still setting the database up.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=regatta]
      interval: 2s
      retries: 60

  server:
    build: .
    restart: unless-stopped
    # A profile cannot change another service, so the server looks for what `k3s-setup` leaves behind.
    entrypoint:
      - sh
      - -ec
      - |
        if [ -e /cluster/kubeconfig ]; then export KUBECONFIG=/cluster/kubeconfig; fi
        exec regatta "$$@"
      - regatta
    command: [serve]
    environment:
      REGATTA_DATABASE_URL: postgres://regatta@postgres/regatta
      # Apart from the URL, so that it needs no escaping.
      PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
      REGATTA_ROOT_PASSWORD: ${REGATTA_ROOT_PASSWORD:?choose a password for the administrator root}
      REGATTA_SECRET_KEY: ${REGATTA_SECRET_KEY:?set at least 32 random characters, and back them up}
    ports:
      - 127.0.0.1:8999:8999
    volumes:
      - cluster:/cluster:ro
    networks: [default, database]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # Requests in flight get 15 seconds.
    stop_grace_period: 20s
    depends_on:
      postgres: {condition: service_healthy}
      k3s-setup: {condition: service_completed_successfully, required: false}
    healthcheck:
      # The image has no HTTP client.
      test:
        - CMD
        - bash
        - -c
        - exec 3<>/dev/tcp/127.0.0.1/8999 && printf 'GET /readyz HTTP/1.0\r\n\r\n' >&3 && grep -q '^HTTP/1\.. 200' <&3
      interval: 5s
      start_period: 1m

  k3s:
    profiles: [kubernetes]
    image: *k3s-image
    restart: unless-stopped
    command: [server, --tls-san=k3s, "--disable=traefik,servicelb,metrics-server"]
    # The node's name, which must outlast the container.
    hostname: k3s
    privileged: true
    tmpfs: [/run, /var/run]
    volumes:
      - k3s-data:/var/lib/rancher/k3s
      # The administrator's kubeconfig, and the password with which the node joins again.
      - k3s-config:/etc/rancher
    healthcheck:
      test: [CMD, kubectl, wait, --for=condition=Ready, node/k3s, --timeout=2s]
      interval: 5s
      retries: 60

  # Makes the namespace for jobs, and a kubeconfig that names it and reaches k3s from another container.
  k3s-setup:
    profiles: [kubernetes]
    image: *k3s-image
    entrypoint:
      - sh
      - -ec
      - |
        export KUBECONFIG=/cluster/draft
        cp /etc/rancher/k3s/k3s.yaml /cluster/draft
        kubectl config set-cluster default --server=https://k3s:6443
        kubectl config set-context --current --namespace=regatta-jobs
        kubectl get namespace regatta-jobs 2>/dev/null || kubectl create namespace regatta-jobs
        chown 65532:65532 /cluster/draft
        chmod 600 /cluster/draft
        mv /cluster/draft /cluster/kubeconfig
    command: []
    volumes:
      - k3s-config:/etc/rancher:ro
      - cluster:/cluster
    depends_on:
      k3s: {condition: service_healthy}

networks:
  default:
  # k3s is not on it, so jobs cannot reach PostgreSQL.
  database: {internal: true}

volumes:
  postgres:
  cluster:
  k3s-data:
  k3s-config:
