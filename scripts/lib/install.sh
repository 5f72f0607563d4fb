# shellcheck shell=bash
# Installing what is missing. Loaded by scripts/lib.sh.

as_root() {
  if is_root; then "$@"; else have sudo && sudo "$@"; fi
}

apt_install() {
  have apt-get || return
  say "installing $* with apt-get"
  # One broken source fails the update, yet the others may have what is needed.
  as_root apt-get update -qq >&2 || true
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >&2
}

dnf_install() { have dnf && as_root dnf install -y -q "$@" >&2; }
brew_install() { have brew && brew install "$@" >&2; }

# conda_install FOLDER PACKAGE...: does nothing if the folder already has just these packages.
conda_install() {
  local prefix=$1 tool
  shift
  # Written last, so that an interrupted installation is done again.
  local stamp=$prefix/.installed
  [ "$(cat "$stamp" 2>/dev/null)" != "$*" ] || return 0
  for tool in micromamba mamba conda; do
    have "$tool" || continue
    say "installing $* from conda-forge into $prefix"
    if [ -d "$prefix/conda-meta" ]; then rm -rf "$prefix"; fi # never a folder that is something else
    "$tool" create -y -q -p "$prefix" --override-channels -c conda-forge "$@" >&2 || die "$tool could not install $*"
    echo "$*" >"$stamp"
    return
  done
  die "micromamba is needed to install $* from conda-forge. It is a single binary: get it from your package" \
    "manager (such as 'brew install micromamba') or follow 'Micromamba Installation' in the Mamba documentation," \
    "put it on PATH and run this again. mamba or conda will also do."
}

need_go() { have go || use_conda go go-nocgo=1.26; }

need_rust() {
  have cargo || die "cargo is not on PATH; install Rust with rustup"
  # Rust links with it, and some crates hold C. On macOS, cc is a stub until the tools are installed.
  cc --version >/dev/null 2>&1 || apt_install build-essential || dnf_install gcc make ||
    die "a C compiler is needed; install gcc or clang (on macOS: xcode-select --install)"
}

# install_once FOLDER INSTALLER PACKAGE...: runs INSTALLER FOLDER PACKAGE..., unless the folder has just these packages.
install_once() {
  local prefix=$1 installer=$2
  shift 2
  [ "$(cat "$prefix/.installed" 2>/dev/null)" != "$*" ] || return 0
  say "installing $* into $prefix"
  rm -rf "$prefix"
  mkdir -p "$prefix"
  "$installer" "$prefix" "$@" >&2 || die "could not install $*"
  echo "$*" >"$prefix/.installed"
}

with_pip() { python3 -m venv "$1" && "$1/bin/pip" install -q --disable-pip-version-check "${@:2}"; }
with_npm() { npm install --prefix "$1" --save-exact --ignore-scripts --no-audit --no-fund --loglevel error "${@:2}"; }
with_go() { GOBIN=$1/bin go install "${@:2}"; }

# use_conda NAME PACKAGE...: puts the programs of these packages first on PATH, as do the three below.
use_conda() {
  conda_install "$CACHE/$1" "${@:2}"
  PATH=$CACHE/$1/bin:$PATH
}

use_pip() {
  python3 -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || use_conda python python=3.12
  install_once "$CACHE/$1" with_pip "${@:2}"
  PATH=$CACHE/$1/bin:$PATH
}

use_npm() {
  use_conda node nodejs=24
  install_once "$CACHE/$1" with_npm "${@:2}"
  PATH=$CACHE/$1/node_modules/.bin:$PATH
}

use_go() {
  need_go
  install_once "$CACHE/$1" with_go "${@:2}"
  PATH=$CACHE/$1/bin:$PATH
}

use_typescript() {
  use_npm typescript typescript@5.9.3 eslint@10.17.0 @eslint/js@10.0.1 typescript-eslint@8.77.0 @types/node@24.19.5 tsx@4.23.16
  export NODE_PATH=$CACHE/typescript/node_modules
}
