# shellcheck shell=bash
# Helpers that the scripts share. Kept to bash 3.2, which macOS ships.
# All chatter goes to stderr, because callers evaluate what `up` prints on stdout.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# shellcheck disable=SC2034 # for the scripts that source this file
CACHE=$HOME/.cache/regatta

say() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }
die() { say "$@"; exit 1; }
have() { command -v "$1" >/dev/null; }
is_root() { [ "$EUID" = 0 ]; }

# Prints the comment at the top of the calling script.
usage() {
  awk 'NR > 1 { if (!sub(/^# ?/, "")) exit; print }' "$0" >&2
  exit 2
}

# Runs a function however the script ends. A second Ctrl-C cannot cut it short.
on_exit() {
  # shellcheck disable=SC2064 # the name is meant to expand now
  trap "trap '' HUP INT TERM; $1" EXIT
  trap 'exit 129' HUP
  trap 'exit 130' INT
  trap 'exit 143' TERM
}

# Anyone can plant a folder with a predictable name under /tmp.
refuse_foreign() {
  if [ -L "$1" ] || { [ -e "$1" ] && [ ! -O "$1" ]; }; then
    die "$1 is a link or belongs to another user; remove it or set TMPDIR"
  fi
}

STARTED=

# Brings scripts/NAME up and takes on its settings. Pair it with stop_services.
use_service() {
  local settings
  "$ROOT/scripts/$1" status >/dev/null 2>&1 || STARTED="$1 $STARTED"
  settings=$("$ROOT/scripts/$1" up) || exit
  eval "$settings"
}

# What was up before use_service stays up.
stop_services() {
  local name
  for name in $STARTED; do
    "$ROOT/scripts/$name" down || say "could not stop everything; run scripts/$name down"
  done
}

# shellcheck source=scripts/lib/install.sh
. "$ROOT/scripts/lib/install.sh"
# shellcheck source=scripts/lib/postgres.sh
. "$ROOT/scripts/lib/postgres.sh"
