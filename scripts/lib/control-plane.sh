# shellcheck shell=bash
# etcd, the API server, the controller manager and the scheduler. Loaded by scripts/cluster.

write_kubeconfig() {
  kubectl config set-cluster regatta --server "https://127.0.0.1:$API_PORT" \
    --certificate-authority "$STATE/certs/apiserver.crt" --embed-certs --tls-server-name kubernetes
  kubectl config set-credentials admin --token "$1"
  kubectl config set-context regatta --cluster regatta --user admin
  kubectl config use-context regatta
}

start_control_plane() {
  local token etcd=http://127.0.0.1:$ETCD_PORT
  openssl genrsa -out "$STATE/sa.key" 2048 2>/dev/null
  openssl req -x509 -key "$STATE/sa.key" -subj /CN=apiserver -days 365 -out "$STATE/kubelet-client.crt"
  token=$(openssl rand -hex 16)
  echo "$token,admin,admin,system:masters" >"$STATE/tokens.csv"

  start etcd etcd --data-dir "$STATE/etcd" --unsafe-no-fsync \
    --listen-client-urls "$etcd" --advertise-client-urls "$etcd" --listen-peer-urls "http://127.0.0.1:$ETCD_PEER_PORT"
  start apiserver kube-apiserver --etcd-servers "$etcd" \
    --bind-address 127.0.0.1 --advertise-address "$POD_NET.1" --secure-port "$API_PORT" --cert-dir "$STATE/certs" \
    --token-auth-file "$STATE/tokens.csv" --authorization-mode RBAC \
    --service-account-key-file "$STATE/sa.key" --service-account-signing-key-file "$STATE/sa.key" \
    --service-account-issuer regatta --service-cluster-ip-range 10.96.0.0/16 \
    --kubelet-preferred-address-types Hostname \
    --kubelet-client-certificate "$STATE/kubelet-client.crt" --kubelet-client-key "$STATE/sa.key"
  # The key is written after the certificate, so the certificate is whole by then.
  await "the API server's certificate" test -s "$STATE/certs/apiserver.key"
  write_kubeconfig "$token" >/dev/null
  await "the API server" kubectl get --raw /readyz

  start controller-manager kube-controller-manager --kubeconfig "$KUBECONFIG" --secure-port 0 --leader-elect=false \
    --service-account-private-key-file "$STATE/sa.key" --root-ca-file "$STATE/certs/apiserver.crt" \
    --kube-api-qps 500 --kube-api-burst 1000 --flex-volume-plugin-dir "$STATE/volume-plugins"
  start scheduler kube-scheduler --kubeconfig "$KUBECONFIG" --secure-port 0 --leader-elect=false
}
