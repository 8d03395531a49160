#!/usr/bin/env bash
# The checks and the benchmark that need a GPU, on models made from scratch: nothing is downloaded.
# Run it in an environment with ARM and its `test` and `serve` extras; `vllm` and `deepspeed` add checks.
set -euo pipefail
cd "$(dirname "$0")/.."

python -c 'import sys; from arm.models import hardware as h; sys.exit(h.driver_problem() if h.gpu_count() else "There is no GPU here.")'
export HF_HUB_OFFLINE=1
status=0
timeout 450 python -m pytest tests/integration/test_gpu.py tests/integration/test_vllm.py || status=$?
timeout 140 python benchmarks/train_step.py --random_weights --questions 16 --repeats 1 \
  --stock_samplers generate --stock_micro_batches 8 || status=$?
exit "$status"
