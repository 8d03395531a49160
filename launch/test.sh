#!/usr/bin/env bash
# Makes .venv, installs ARM with what the tests need, and runs them. Arguments go to pytest.
set -euo pipefail
# shellcheck source=launch/setup.sh
source "$(dirname "$0")/setup.sh"

extras=test,serve
[[ "$(uname)" == Linux ]] && extras+=,deepspeed
install_arm "$extras"
OMP_NUM_THREADS=1 exec pytest --numprocesses 2 --dist worksteal "$@"
