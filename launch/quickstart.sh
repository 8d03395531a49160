#!/usr/bin/env bash
# Makes .venv, installs ARM, and runs the demo. Arguments go to `arm run demo`.
set -euo pipefail
# shellcheck source=launch/setup.sh
source "$(dirname "$0")/setup.sh"

install_arm ""
exec arm run demo "$@"
