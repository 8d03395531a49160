#!/usr/bin/env bash
# Makes .venv, installs ARM, runs the demo, and sets GRPO and routed beside its Ada-GRPO.
# Arguments go to `arm run demo`, which then runs alone.
set -euo pipefail
# shellcheck source=launch/setup.sh
source "$(dirname "$0")/setup.sh"

install_arm ""
arm run demo "$@"
if (($# == 0)); then
  exec arm sweep demo --cases quickstart --workers 2 --output_dir runs/quickstart
fi
