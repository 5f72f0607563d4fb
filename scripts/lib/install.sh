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

need_rust() {
  have cargo || die "cargo is not on PATH; install Rust with rustup"
  # Rust links with it, and some crates hold C. On macOS, cc is a stub until the tools are installed.
  cc --version >/dev/null 2>&1 || apt_install build-essential || dnf_install gcc make ||
    die "a C compiler is needed; install gcc or clang (on macOS: xcode-select --install)"
}
