#!/usr/bin/env bash
# usage: scripts/fuzz.sh [--seconds N] [TARGET]... [-- LIBFUZZER_ARG...]
# Builds the fuzzers with the asan preset, and runs each for ten minutes. The targets are
# request, npy, safetensors, expression, pt2, native and onnx. Each keeps its corpus, its log and any
# input that made it fail in build/asan/fuzz/TARGET/.
set -euo pipefail
source scripts/environment.sh

all_targets=(request npy safetensors expression pt2 native onnx)
seconds=600
targets=()
while (($# > 0)) && [[ $1 != -- ]]; do
  if [[ $1 == --seconds && ${2:-} =~ ^[1-9][0-9]*$ ]]; then
    seconds=$2
    shift
  elif [[ " ${all_targets[*]} " == *" $1 "* ]]; then
    targets+=("$1")
  else
    sed -n '2,5s/^# //p' "$0" >&2
    exit 2
  fi
  shift
done
shift || true
((${#targets[@]} > 0)) || targets=("${all_targets[@]}")

need_packages clang libclang-rt-dev llvm
need_python
cmake --preset asan --log-level=NOTICE >/dev/null
cmake --build --preset asan --parallel "${KILN_JOBS:-$(nproc)}" --target "${targets[@]/%/_fuzzer}"

export UBSAN_OPTIONS=${UBSAN_OPTIONS:-print_stacktrace=1}
# Recording where each block was allocated is slow. Run a finding again to see it.
export ASAN_OPTIONS=${ASAN_OPTIONS:-malloc_context_size=0}
export OPENBLAS_NUM_THREADS=1
status=0
for target in "${targets[@]}"; do
  folder=build/asan/fuzz/$target
  [[ -d $folder/corpus ]] || python3 -m tests.fuzzers.seeds "$target" "$folder/corpus"
  flags=(-max_total_time="$seconds" -max_len=16384 -timeout=20 -print_final_stats=1)
  # Few graphs stay valid through a long run of mutations, and a few are very slow.
  flags+=(-mutate_depth=3 -entropic_scale_per_exec_time=1)
  dictionary=tests/fuzzers/dictionaries/$target.dict
  [[ ! -f $dictionary ]] || flags+=(-dict="$dictionary")
  echo "== $target"
  if "build/asan/bin/${target}_fuzzer" "${flags[@]}" -artifact_prefix="$folder/" "$@" \
    "$folder/corpus" &>"$folder/log"; then
    grep -E '^#[0-9]+.DONE' "$folder/log" || tail -n 3 "$folder/log"
  else
    tail -n 60 "$folder/log"
    status=1
  fi
done
exit "$status"
