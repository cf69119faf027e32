#!/usr/bin/env bash
# Builds, checks and times the CUDA back end against the installed torch, without the network.
#
#   bench/run_on_gpu.sh [STEP...]
#
# It always builds, and then runs the steps that docs/cuda.md lists: by default `check headline`.
# A step that fails or runs out of time does not cancel the others.
#
#   OUT      where logs and results go, as they come (build/gpu)
#   FILTER   a regex that picks the cases to time
#   BUDGET   seconds for the whole command (570)
#   DEVICE   `cpu` rehearses the command on a machine with no GPU
set -uo pipefail
cd "$(dirname "$0")/.."

python=${PYTHON:-python3}
out=${OUT:-build/gpu}
budget=${BUDGET:-570}
device=${DEVICE:-cuda}
export PYTHONUNBUFFERED=1
unset PYTHONDONTWRITEBYTECODE

# Runs a command until the step's time is up.
limited() {
  timeout --kill-after=5 $((deadline > SECONDS ? deadline - SECONDS : 1)) "$@"
}

tests() {
  # Each worker takes some GPU memory, and one thread is enough for its expected values.
  OMP_NUM_THREADS=1 limited "$python" -m pytest -q -n auto --maxprocesses 8 "$@"
}

# A suite prints each result as it comes, and saves what it has even if its time runs out.
benchmark() {
  limited "$python" -m bench "$@" --device "$device" --filter "${FILTER:-.}" --save "$out/$step"
}

step_build() {
  TORCHPOOL_CUDA=1 limited "$python" setup.py --quiet build_ext --inplace
}

step_check() {
  limited "$python" -m torchpool &&
    tests tests/cuda/test_cuda_device.py -m "not slow" -k "not (uint8 or int16 or int32 or float64)"
}

step_headline() {
  benchmark layers --filter bfloat16
}

step_test() {
  # Only the files with GPU tests, since others import packages that may not be installed.
  tests -m cuda $(grep -lE '\bdevice[,)]|mark\.cuda' tests/*/test_*.py)
}

step_float32() { benchmark layers --filter float32 --effort 3; }
step_bfloat16() { benchmark layers --filter bfloat16 --effort 3; }
step_inductor() { benchmark inductor --filter bfloat16; }
step_losses() { benchmark programs --filter ', losses,'; }
step_networks() { benchmark programs --filter ', networks,'; }
step_tiny() { benchmark tiny; }
step_sweep() { benchmark sweep; }
step_cliffs() { benchmark cliffs; }
step_compiled() { benchmark compiled; }
step_recipes() { benchmark recipes; }

sanitize() {
  # The caching allocator would hide an access past the end of a tensor.
  PYTORCH_NO_CUDA_MEMORY_CACHING=1 limited compute-sanitizer --tool "$1" --error-exitcode 1 \
    --kernel-name kns=torchpool "$python" -m pytest -q tests/cuda/test_cuda_device.py \
    -k "agrees_with_the_cpu and (bfloat16 or (a_mode and int8))"
}

step_memcheck() { sanitize memcheck; }
step_racecheck() { sanitize racecheck; }

summary=()
failures=0

# Gives a step an equal share of the time that is left for `count` steps.
run() {
  local step=$1 count=$2 start=$SECONDS result=ok
  deadline=$((SECONDS + (budget - SECONDS) / count))
  printf '\n== %s\n' "$step"
  "step_$step" 2>&1 | tee "$out/$step.log"
  case $? in
    0) ;;
    124 | 137) result="OUT OF TIME" ;;
    *) result=FAILED ;;
  esac
  summary+=("$step: $result, $((SECONDS - start)) s")
  [[ $result == ok ]] || ((++failures))
}

(($#)) || set -- check headline
for step; do
  if ! declare -F "step_$step" >/dev/null; then
    echo "unknown step $step; the steps are" $(compgen -A function step_ | cut -d_ -f2) >&2
    exit 2
  fi
done
mkdir -p "$out"

# Without a GPU the tests would skip, and so pass.
if [[ $device == cuda ]]; then
  "$python" -c 'import torch; print(torch.cuda.get_device_name(), "torch", torch.__version__)' || exit
fi

run build 1
if ((failures == 0)); then
  while (($#)); do
    [[ $1 == build ]] || run "$1" $#
    shift
  done
fi
printf '\n' && printf '%s\n' "${summary[@]}"
((failures == 0))
