# shellcheck shell=bash
# The node: its network, cgroups, containerd, kubelet and DNS. Loaded by scripts/cluster.

# Below 1280, a link gets no IPv6 address. Chromium takes each new address of the machine for a change of network, and
# fails the requests that it is making, also those to loopback.
POD_MTU=1279

create_bridge() {
  ip link add "$BRIDGE" type bridge
  # Left alone, a bridge takes the lowest address of its ports. That changes as pods come and go,
  # and running pods then lose their gateway and their name server for half a minute.
  ip link set "$BRIDGE" address 02:00:0a:d5:00:01
  ip link set "$BRIDGE" mtu "$POD_MTU"
  ip link set "$BRIDGE" alias "$STATE" up
  ip address add "$POD_NET.1/24" dev "$BRIDGE"
}

remove_bridge() {
  local port
  [ -e "/sys/class/net/$BRIDGE" ] || return 0
  # The kernel may be removing the same links along with their pods.
  for port in "/sys/class/net/$BRIDGE"/brif/*; do ip link delete "${port##*/}" 2>/dev/null || true; done
  ip link delete "$BRIDGE"
}

# One under cgroup v2, one per controller under v1.
cgroup_mounts() { awk '$3 ~ /^cgroup2?$/ {print $2}' /proc/mounts; }

# Kubelets that share a cgroup root kill each other's pods as orphans.
create_cgroups() {
  local mount controller
  for mount in $(cgroup_mounts); do mkdir -p "$mount/$CGROUP"; done
  # Under v2 a cgroup has only the controllers that its parent hands down.
  [ -f /sys/fs/cgroup/cgroup.controllers ] || return 0
  for controller in cpu cpuset hugetlb memory pids; do
    echo "+$controller" 2>/dev/null >/sys/fs/cgroup/cgroup.subtree_control || true
  done
}

remove_cgroup() {
  [ -d "$1" ] || return 0
  local pid
  for pid in $(find "$1" -name cgroup.procs -print0 | xargs -0 cat); do kill -KILL "$pid" || true; done
  find "$1" -depth -type d -delete
}

# Does not ask containerd, so that it also cleans up after a crash.
remove_pods() {
  local file name mount
  # A shim's arguments name its containerd's socket.
  for file in /proc/[0-9]*/comm; do
    if read -r name <"$file" && [[ $name == containerd-shim* ]]; then stop "${file//[^0-9]/}"; fi
  done 2>/dev/null
  for mount in $(cgroup_mounts); do await "the pods to end" remove_cgroup "$mount/$CGROUP"; done
}

containers() { ctr --address "$STATE/containerd.sock" --namespace k8s.io "$@"; }

# Puts Debian's static busybox in a new folder, and prints that folder's name.
busybox_root() (
  umask 022 # pods need not run as root
  root=$(mktemp -d "$STATE/image.XXXXXX")/root
  mkdir -p "$root"/{bin,tmp}
  chmod 1777 "$root/tmp"
  cp /bin/busybox "$root/bin/"
  for applet in $(/bin/busybox --list); do [ -e "$root/bin/$applet" ] || ln -s busybox "$root/bin/$applet"; done
  echo "$root"
)

# import_image TAG ROOT CONFIG: imports a folder from busybox_root as an image of one layer, and removes the folder.
import_image() {
  local dir=${2%/*}
  tar -C "$2" -cf "$dir/layer.tar" .
  cat >"$dir/config.json" <<JSON
{"architecture": "$(dpkg --print-architecture)", "os": "linux", "config": $3,
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum <"$dir/layer.tar" | cut -d' ' -f1)"]}}
JSON
  echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"$1\"], \"Layers\": [\"layer.tar\"]}]" >"$dir/manifest.json"
  tar -C "$dir" -c manifest.json config.json layer.tar | containers images import - >/dev/null
  rm -rf "$dir"
}

import_busybox() { import_image "$1" "$(busybox_root)" "{\"Env\": [\"PATH=/bin\"], \"Cmd\": $2}"; }

# Imports a built `regatta` with this machine's libraries. The rest is as the Dockerfile has it.
import_regatta() (
  umask 022
  root=$(busybox_root)
  install -D -s "$1" "$root/usr/local/bin/regatta"
  for file in $(ldd "$1" | grep -o '/[^ ]*') /etc/ssl/certs/ca-certificates.crt; do install -D "$file" "$root$file"; done
  import_image local/regatta:1 "$root" '{"User": "65532:65532", "Entrypoint": ["regatta"], "Cmd": ["serve"],
    "Env": ["PATH=/usr/local/bin:/bin", "REGATTA_LISTEN=0.0.0.0:8999"]}'
)

start_containerd() {
  mkdir "$STATE/cni"
  cat >"$STATE/cni/10-pods.conflist" <<JSON
{"cniVersion": "0.4.0", "name": "regatta", "plugins": [{"type": "bridge", "bridge": "$BRIDGE", "hairpinMode": true,
 "mtu": $POD_MTU,
 "ipam": {"type": "host-local", "subnet": "$POD_NET.0/24", "gateway": "$POD_NET.1", "dataDir": "$STATE/ipam"}}]}
JSON
  cat >"$STATE/containerd.toml" <<TOML
version = 2
root = "$STATE/containerd"
state = "$STATE/containerd-run"
grpc.address = "$STATE/containerd.sock"
[plugins."io.containerd.internal.v1.opt"]
path = "$STATE/containerd-opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "local/pause:1"
restrict_oom_score_adj = true # works without CAP_SYS_RESOURCE
disable_apparmor = true
netns_mounts_under_state_dir = true
cni = { bin_dir = "/usr/lib/cni", conf_dir = "$STATE/cni" }
TOML
  # The node gets a mount namespace of its own, so its mounts end with its processes. Private folders
  # cover the paths that are fixed in containerd and the kubelet, which another cluster may be using.
  # Every pull goes to a closed loopback port, so an unknown image fails at once with ErrImagePull.
  cat >"$STATE/containerd.sh" <<'SH'
for dir in /run/containerd /var/lib/cni /var/lib/kubelet /var/log/containers; do
  mkdir -p "$dir"
  mount -t tmpfs regatta "$dir"
done
HTTPS_PROXY=http://127.0.0.1:1 HTTP_PROXY=http://127.0.0.1:1 NO_PROXY= no_proxy= exec containerd "$@"
SH
  start containerd unshare --mount --propagation slave sh -e "$STATE/containerd.sh" --config "$STATE/containerd.toml"
  await containerd containers version
  import_busybox local/pause:1 '["sh", "-c", "trap exit TERM; sleep 2147483647 & wait"]'
  import_busybox local/busybox:1 '["sh"]'
}

start_kubelet() {
  cat >"$STATE/kubelet.yaml" <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: 127.0.0.1
port: $KUBELET_PORT
healthzPort: 0
authentication: {anonymous: {enabled: false}, webhook: {enabled: false}, x509: {clientCAFile: $STATE/kubelet-client.crt}}
authorization: {mode: AlwaysAllow}
containerRuntimeEndpoint: unix://$STATE/containerd.sock
volumePluginDir: $STATE/volume-plugins
podLogsDir: $STATE/pod-logs
containerLogMaxSize: 10Mi
containerLogMonitorInterval: 3s
cgroupDriver: cgroupfs
cgroupRoot: /$CGROUP
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
makeIPTablesUtilChains: false
evictionHard: {memory.available: 100Mi}
imageGCHighThresholdPercent: 100 # the images cannot be pulled again
clusterDomain: cluster.local
clusterDNS: [$POD_NET.1]
resolvConf: ""
maxPods: 200
YAML
  start kubelet nsenter --mount --target "$(pid_of containerd)" \
    kubelet --config "$STATE/kubelet.yaml" --kubeconfig "$KUBECONFIG" --root-dir "$STATE/kubelet" \
    --cert-dir "$STATE/kubelet-certs" --hostname-override localhost --node-ip "$POD_NET.1"
}

start_dns() {
  cat >"$STATE/Corefile" <<CONF
cluster.local:53 {
  bind $POD_NET.1
  kubernetes cluster.local {
    kubeconfig $KUBECONFIG regatta
    ttl 1
  }
}
CONF
  start coredns coredns -conf "$STATE/Corefile"
}

start_node() {
  create_cgroups
  start_containerd
  start_kubelet
  start_dns
}
