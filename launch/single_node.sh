#!/usr/bin/env bash
# One machine, with vLLM on the same GPUs as training. Start it again to resume.
#   launch/single_node.sh qwen2.5-7b [--grpo.objective grpo ...]
set -euo pipefail

recipe="${1:?usage: launch/single_node.sh RECIPE [flags]}"
shift
arm run "$recipe" "$@" --dry_run
exec arm run "$recipe" "$@"
