#!/usr/bin/env bash
# Builds, tests and times the CUDA back end against the installed torch, without the network.
#
#   bench/run_on_gpu.sh [build] [test] [sanitize] [float32] [bfloat16]
#
# With no argument it runs every step. Each is meant to take under ten minutes.
# Logs and results go to $OUT (default build/gpu). FILTER, a regex, picks the workloads to time.
set -euo pipefail
cd "$(dirname "$0")/.."

python=${PYTHON:-python3}
out=${OUT:-build/gpu}
mkdir -p "$out"

build() {
  TORCHPOOL_CUDA=1 TORCH_CUDA_ARCH_LIST=${TORCH_CUDA_ARCH_LIST:-native} \
    "$python" setup.py build_ext --inplace
  "$python" -m torchpool
}

run_tests() {
  # Only the files with GPU tests, since others import packages that may not be installed.
  grep -lE '\bdevice[,)]|mark\.cuda' tests/test_*.py | xargs "$python" -m pytest -q -m cuda
}

sanitize() {
  # The caching allocator would hide an access past the end of a tensor.
  for tool in memcheck racecheck; do
    PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool "$tool" --error-exitcode 1 \
      --kernel-name kns=torchpool "$python" -m pytest -q tests/test_cuda_device.py \
      -k "agrees_with_the_cpu and bfloat16"
  done
}

benchmark() {
  "$python" -m bench --device cuda --dtype "$1" --peers --filter "${FILTER:-.}" \
    --save "$out/$1.jsonl"
}

# Without a GPU the tests would skip, and so pass.
"$python" -c 'import torch; print(torch.cuda.get_device_name(), "torch", torch.__version__)'

(($#)) || set -- build test sanitize float32 bfloat16
for step; do
  case $step in
    build | sanitize) command=("$step") ;;
    test) command=(run_tests) ;;
    float32 | bfloat16) command=(benchmark "$step") ;;
    *)
      echo "unknown step $step; the steps are build, test, sanitize, float32 and bfloat16" >&2
      exit 2
      ;;
  esac
  "${command[@]}" 2>&1 | tee "$out/$step.log"
done
