# shellcheck shell=bash
# Sourced by the other scripts: moves to the repository, and defines `install_arm EXTRAS`.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

install_arm() {
  local python="${PYTHON:-python3}" pins=constraints-cpu.txt
  if [[ ! -x .venv/bin/pip ]]; then
    if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
      echo "ARM needs Python 3.11 or newer. Name one with PYTHON=python3.12 $0" >&2
      exit 2
    fi
    "$python" -m venv .venv
  fi
  nvidia-smi >/dev/null 2>&1 && pins=constraints-gpu.txt
  echo "Installing ARM into $PWD/.venv" >&2
  .venv/bin/pip install --quiet --constraint "$pins" --editable ".${1:+[$1]}"
  export PATH="$PWD/.venv/bin:$PATH"
}
