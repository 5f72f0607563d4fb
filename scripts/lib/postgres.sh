# shellcheck shell=bash
# Finding or installing PostgreSQL. Loaded by scripts/lib.sh.

CONDA_POSTGRES=${XDG_DATA_HOME:-$HOME/.local/share}/regatta/postgresql

# PostgreSQL refuses to run as root.
postgres_user() {
  if id postgres >/dev/null 2>&1; then echo postgres; else echo nobody; fi
}

as_postgres() (
  is_root || exec "$@"
  cd / # the current folder may be closed to that user
  user=$(postgres_user)
  have setpriv || exec sudo -u "$user" "$@"
  exec setpriv --reuid "$user" --regid "$(id -g "$user")" --clear-groups env "$@"
)

usable_postgres() {
  local version
  [ -x "$1/initdb" ] && [ -x "$1/pg_ctl" ] || return
  version=$(as_postgres "$1/postgres" --version 2>/dev/null) || return
  [[ $version =~ \ ([0-9]+) ]] && [ "${BASH_REMATCH[1]}" -ge 14 ]
}

# `regatta dev` searches the same places.
postgres_folders() {
  local brew
  # PATH may hold links to only some of the programs.
  if have initdb; then dirname "$(realpath "$(command -v initdb)")"; fi
  printf '%s\n' /usr/lib/postgresql/*/bin | sort -rV
  printf '%s\n' /usr/pgsql-*/bin | sort -rV
  for brew in "${HOMEBREW_PREFIX:-/opt/homebrew}" /usr/local /home/linuxbrew/.linuxbrew; do
    printf '%s\n' "$brew"/opt/postgresql*/bin | sort -rV
  done
  echo "$CONDA_POSTGRES/bin"
}

find_postgres() {
  local folder
  while read -r folder; do
    if usable_postgres "$folder"; then
      export REGATTA_POSTGRES_BIN=$folder
      return
    fi
  done <<<"$(postgres_folders)"
  return 1
}

# Left alone, Debian's package creates a system-wide cluster and starts it at every boot.
apt_install_postgres() {
  local setting=/etc/postgresql-common/createcluster.d/regatta.conf status=0
  apt_install postgresql-common && as_root mkdir -p "${setting%/*}" || return
  echo 'create_main_cluster = false' | as_root tee "$setting" >/dev/null || return
  apt_install postgresql || status=$?
  as_root rm -f "$setting"
  return "$status"
}

# Exports REGATTA_POSTGRES_BIN, the folder of PostgreSQL 14 or later.
need_postgres() {
  local hint=
  if is_root; then hint=" that the user $(postgres_user) can run (it cannot run as root)"; fi
  if [ -n "${REGATTA_POSTGRES_BIN:-}" ]; then
    usable_postgres "$REGATTA_POSTGRES_BIN" ||
      die "REGATTA_POSTGRES_BIN=$REGATTA_POSTGRES_BIN holds no PostgreSQL 14 or later$hint"
    return
  fi
  find_postgres && return
  # The system's version may be too old, so look again before trusting it.
  { apt_install_postgres || dnf_install postgresql-server || brew_install postgresql@17; } && find_postgres && return
  say "the system's packages gave no PostgreSQL 14 or later"
  conda_install "$CONDA_POSTGRES" 'postgresql>=14'
  find_postgres || die "$CONDA_POSTGRES holds no PostgreSQL$hint;" \
    "set XDG_DATA_HOME to a folder that everyone can read, such as /usr/local/share"
}
