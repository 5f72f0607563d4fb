# shellcheck shell=bash
# etcd, and for each cluster an API server, a controller manager and a scheduler. Loaded by scripts/cluster.

start_etcd() {
  openssl genrsa -out "$STATE/sa.key" 2048 2>/dev/null
  openssl req -x509 -key "$STATE/sa.key" -subj /CN=apiserver -days 365 -out "$STATE/kubelet-client.crt"
  echo "$(openssl rand -hex 16),admin,admin,system:masters" >"$STATE/tokens.csv"
  start etcd etcd --data-dir "$STATE/etcd" --unsafe-no-fsync --listen-client-urls "http://127.0.0.1:$ETCD_PORT" \
    --advertise-client-urls "http://127.0.0.1:$ETCD_PORT" --listen-peer-urls "http://127.0.0.1:$ETCD_PEER_PORT"
}

write_kubeconfig() {
  kubectl config set-cluster regatta --server "https://127.0.0.1:$1" \
    --certificate-authority "$2/apiserver.crt" --embed-certs --tls-server-name kubernetes
  kubectl config set-credentials admin --token "$(cut -d, -f1 "$STATE/tokens.csv")"
  kubectl config set-context regatta --cluster regatta --user admin
  kubectl config use-context regatta
}

# start_control_plane PREFIX PORT: the prefix sets its files, processes and keys in etcd apart.
start_control_plane() (
  prefix=$1 port=$2 certs=$STATE/$1certs
  export KUBECONFIG=$STATE/${prefix}kubeconfig
  start "${prefix}apiserver" kube-apiserver --etcd-servers "http://127.0.0.1:$ETCD_PORT" --etcd-prefix "/${prefix}registry" \
    --bind-address 127.0.0.1 --advertise-address "$POD_NET.1" --secure-port "$port" --cert-dir "$certs" \
    --token-auth-file "$STATE/tokens.csv" --authorization-mode RBAC \
    --service-account-key-file "$STATE/sa.key" --service-account-signing-key-file "$STATE/sa.key" \
    --service-account-issuer regatta --service-cluster-ip-range 10.96.0.0/16 \
    --kubelet-preferred-address-types Hostname \
    --kubelet-client-certificate "$STATE/kubelet-client.crt" --kubelet-client-key "$STATE/sa.key"
  # The key is written after the certificate, so the certificate is whole by then.
  await "the API server's certificate" test -s "$certs/apiserver.key"
  write_kubeconfig "$port" "$certs" >/dev/null
  await "the API server" kubectl get --raw /readyz

  start "${prefix}controller-manager" kube-controller-manager --kubeconfig "$KUBECONFIG" --secure-port 0 \
    --leader-elect=false --service-account-private-key-file "$STATE/sa.key" --root-ca-file "$certs/apiserver.crt" \
    --kube-api-qps 500 --kube-api-burst 1000 --flex-volume-plugin-dir "$STATE/volume-plugins"
  start "${prefix}scheduler" kube-scheduler --kubeconfig "$KUBECONFIG" --secure-port 0 --leader-elect=false \
    --kube-api-qps 500 --kube-api-burst 1000
)
