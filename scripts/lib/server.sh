# shellcheck shell=bash
# Real servers for the scripts that check clients. Load it after scripts/lib.sh.

DATABASE='' SERVER=''

sql() { "$REGATTA_POSTGRES_BIN/psql" -qX "$REGATTA_TEST_DATABASE_URL" -c "$1"; }

stop_server() {
  if [ -n "$SERVER" ]; then
    kill "$SERVER" 2>/dev/null || true
    wait "$SERVER" || true
    grep -m 20 -A 2 -E 'ERROR|panicked' "$WORK/server.log" >&2 || true # the causes of any 500
  fi
  [ -z "$DATABASE" ] || sql "drop database $DATABASE with (force)" || true
  DATABASE='' SERVER=''
}

finish() {
  stop_server
  stop_services
  rm -rf "$WORK"
}

# start_server BACKEND: a server with a new database. Exports REGATTA_URL and REGATTA_TOKEN.
start_server() {
  local password base=${REGATTA_TEST_DATABASE_URL%%\?*} name=check_$$_$RANDOM
  password=$(python3 -c 'import secrets; print(secrets.token_hex())')
  sql "create database $name"
  DATABASE=$name
  cat >"$WORK/settings.yaml" <<YAML
listen: 127.0.0.1:0
databaseUrl: '${base%/*}/$name${REGATTA_TEST_DATABASE_URL#"$base"}'
rootPassword: '$password'
cluster: {backend: $1}
YAML
  : >"$WORK/server.log"
  # Nothing of the user's own cluster, database or key may reach it.
  env -i PATH="$PATH" HOME="$WORK" "$REGATTA_BINARY" serve --config "$WORK/settings.yaml" >>"$WORK/server.log" 2>&1 &
  SERVER=$!
  for _ in $(seq 300); do
    REGATTA_URL=$(sed -n 's/^Regatta is ready at //p' "$WORK/server.log")
    if [ -n "$REGATTA_URL" ] || ! kill -0 "$SERVER" 2>/dev/null; then break; fi
    sleep 0.2
  done
  [ -n "$REGATTA_URL" ] || die "the server did not start: $(tail "$WORK/server.log")"
  REGATTA_TOKEN=$(api login '["token"]' --data "{username: root, password: '$password'}")
  export REGATTA_URL REGATTA_TOKEN
}

# api ROUTE SUBSCRIPTS [OPTION...]: prints a part of the answer.
api() {
  curl --fail --silent --show-error "$REGATTA_URL/api/v1/$1" "${@:3}" |
    python3 -c "import json, sys; print(json.load(sys.stdin)$2)"
}

# prints TEXT COMMAND...: the command must succeed, and print just this.
prints() {
  local output
  output=$("${@:2}") || die "this failed: ${*:2}"
  [ "$output" = "$1" ] || die "expected '$1' from ${*:2}, which printed: $output"
}

# Makes the scratch folder WORK, builds REGATTA_BINARY unless it is given, and brings PostgreSQL up.
# All is cleaned up when the script ends.
prepare_for_servers() {
  WORK=$(mktemp -d)
  on_exit finish
  if [ -z "${REGATTA_BINARY:-}" ]; then
    need_rust
    # With the tests, the dependencies have the features that scripts/test has built them with.
    (cd "$ROOT" && cargo build --locked --workspace --bins --tests --target-dir "${CARGO_TARGET_DIR:-target}")
    REGATTA_BINARY=$(cd "$ROOT" && realpath "${CARGO_TARGET_DIR:-target}/debug/regatta")
  fi
  REGATTA_BINARY=$(realpath "$REGATTA_BINARY")
  have curl || apt_install curl || dnf_install curl || die "install curl and run this again"
  need_postgres
  [ -n "${REGATTA_TEST_DATABASE_URL:-}" ] || use_service postgres
}
