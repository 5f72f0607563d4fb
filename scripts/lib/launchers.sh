# shellcheck shell=bash
# Installs Open MPI, Ray and Bash for the tests that mount them into pods.

# install_launchers FOLDER
install_launchers() {
  conda_install "$1" python=3.12 openmpi mpi4py ray-core=2.54 bash
  local ray=$1/lib/python3.12/site-packages/ray
  # As it starts, Ray probes a public resolver, asks cloud metadata services and reports its use. No test may aim there.
  override "$ray/_common/network_utils.py" node_ip_address_from_perspective \
    'node_ip_address_from_perspective = lambda address=None: __import__("os").environ["POD_IP"]'
  override "$ray/_common/usage/usage_lib.py" get_cloud_from_metadata_requests \
    'get_cloud_from_metadata_requests = lambda: "unknown"'
  override "$ray/_common/usage/usage_lib.py" report_usage_data \
    'UsageReportClient.report_usage_data = lambda *arguments: None'
  override "$ray/_private/accelerators/tpu.py" _get_tpu_metadata '_get_tpu_metadata = lambda key: None'
}

# override FILE FUNCTION LINE: adds a line that replaces a function of a Python module, which must still have it.
override() {
  grep -q "def $2(" "$1" || die "$1 has no function $2 any more; find out how this version of Ray reaches out"
  ! grep -qxF "$3" "$1" || return 0
  # The file may be a hard link into conda's cache of packages, so it is replaced and not changed.
  { cat "$1" && printf '\n%s\n' "$3"; } >"$1.new"
  mv "$1.new" "$1"
}
