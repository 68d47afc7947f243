#!/bin/bash
# Checks the CUDA back end on this machine's GPU, with the programs that `make gpu-bundle` prepared.
# It needs the CUDA toolkit, and for `speed` PyTorch, but no network and no other package.
#
#     scripts/gpu-check.sh [STAGE...]
#
#   parity     the kernels' cases               memcheck   compute-sanitizer on them and on a few steps
#   large      the same, at sizes that fill it  racecheck  the same, for shared memory
#   models     training, against the CPU        train      learns addition
#   speed      the table beside PyTorch         bench      only Phasor's column (not run by default)
#
# The checks run side by side, and then the timings alone. PATTERN chooses kernels' cases by name, SPEED adds
# options for bench/compare.py, and each stage's output is kept in LOGS.
# shellcheck disable=SC2317 # stages are called by name
set -u
cd "$(dirname "$0")/.." || exit

bundle=${BUNDLE:-build/gpu-bundle}
here=$bundle-unpacked
logs=${LOGS:-$here/logs}
pattern=${PATTERN:-*}
export PHASOR=$here/phasor PYTHONUNBUFFERED=1 OMP_WAIT_POLICY=passive
export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}${CUDA_HOME:-/usr/local/cuda}/lib64

stage_parity() { timeout 120 "$here/test_kernels" --cuda "$pattern"; }
stage_large() { timeout 120 "$here/test_kernels" --cuda --large "$pattern"; }
stage_models() { timeout 150 "$here/test_cuda" --gpu; }

# Takes the tool, its number of trials for each case, and its options.
sanitize() {
    local tool=(timeout 120 compute-sanitizer --tool "$1" --error-exitcode 1 --print-limit 10 "${@:3}")
    "${tool[@]}" "$PHASOR" bench arithmetic --pos tape --layers 2 --batch-size 4 --steps 1 --device cuda &
    "${tool[@]}" "$here/test_kernels" --cuda --trials "$2" "$pattern"
    local status=$?
    wait $! && return $status
}

stage_memcheck() { sanitize memcheck 12 --report-api-errors no; }
stage_racecheck() { sanitize racecheck 5 --kernel-name-exclude 'regex=cutlass|cublas|nvjet|gemm|gemv|xmma'; }

stage_train() {
    timeout 120 "$PHASOR" train --task addition --max-digits 3 --pos tape --device cuda --out "$here/run" \
        --overwrite && tail -n 1 "$here/run/metrics.jsonl" | grep -E '"val_accuracy": (1|0\.9)'
}

# shellcheck disable=SC2086
stage_speed() { timeout 330 python3 bench/compare.py --device cuda --phasor "$PHASOR" ${SPEED:-} "$@"; }
stage_bench() { stage_speed --modes; }

run() {
    local start=$SECONDS status
    "stage_$1" 2>&1 | cat >"$logs/$1.log"
    status=${PIPESTATUS[0]}
    case $status in
    0) echo "passed" ;;
    124) echo "FAILED: out of time" ;;
    *) echo "FAILED with status $status" ;;
    esac | sed "s/^/$1 /; s/$/ ($((SECONDS - start)) s)/" >>"$here/summary"
}

[ $# -gt 0 ] || set -- parity large models memcheck racecheck train speed
for stage; do
    declare -F "stage_$stage" >/dev/null || { echo "$stage is not a stage; see the top of $0" >&2; exit 2; }
done
[ -x "$bundle/phasor" ] || { echo "There is no $bundle; copy it from where 'make gpu-bundle' ran" >&2; exit 1; }
rm -rf "$here"
mkdir -p "$here" "$logs"
cp "$bundle"/{phasor,test_*} "$here" && tar -xzf "$bundle/lib.tar.gz" -C "$here" || exit
nvidia-smi --query-gpu=name,driver_version --format=csv,noheader || exit

for stage; do [[ $stage =~ speed|bench ]] || run "$stage" & done
wait
for stage; do
    [[ $stage =~ speed|bench ]] && continue
    grep -q "^$stage passed" "$here/summary" && continue
    echo "== $stage"
    grep -Ev '^\[ +(RUN|OK) +\]|^ +metrics|Host Frame' "$logs/$stage.log" | head -n 25 | cut -c -200
done
for stage; do [[ $stage =~ speed|bench ]] && run "$stage" && tail -n 24 "$logs/$stage.log"; done
cat "$here/summary"
! grep -q FAILED "$here/summary"
