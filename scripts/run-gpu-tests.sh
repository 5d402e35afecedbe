#!/usr/bin/env bash
# Runs from inside bundle/, where scripts/bundle.sh puts it.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"
# shellcheck source=scripts/environment.sh
source ./environment.sh

usage() {
  cat <<'END'
usage: run-gpu-tests.sh [SUITE]... [-- PYTEST_ARG...]

  unit         the GoogleTest programs that need a GPU, each split over several processes
  conformance  programs and operators against eager; needs PyTorch, transformers, grpcio, pytest
               and pytest-xdist
  opinfo       every float32 entry of PyTorch's OpInfo database at two samples, and a slice of the
               other dtypes; needs PyTorch
  faults       recovery from a real device fault; needs PyTorch, pytest and grpcio
  soak         a million mixed calls, or $KILN_SOAK_REQUESTS; needs PyTorch and grpcio
  memcheck     the founding programs, with kilnd under compute-sanitizer
  racecheck    the same with that tool

The default is unit and conformance. `-- -k NAME` chooses other tests. $KILN_JOBS is the number of
processes, $KILN_FUZZ_SEEDS the random programs (such as 0-499), and $KILN_SANITIZER_FLAGS goes to
compute-sanitizer. Logs are kept in a new folder under $TMPDIR.
END
}

suites=()
while (($# > 0)); do
  word=$1
  shift
  case $word in
    unit | conformance | opinfo | faults | soak | memcheck | racecheck) suites+=("$word") ;;
    --) break ;;
    -h | --help) usage && exit ;;
    *) usage >&2 && exit 2 ;;
  esac
done
((${#suites[@]} > 0)) || suites=(unit conformance)

require_gpu
prefer_pytorch_cudnn
jobs=${KILN_JOBS:-$((($(nproc) + 1) / 2))}
reports=$(mktemp -d -t kiln-gpu-tests.XXXXXX)
echo "Logs are in $reports"
export OMP_NUM_THREADS=1 PYTHONUNBUFFERED=1 PATH=$PATH:/usr/local/cuda/bin

unpack_programs() {
  [[ ! -d $reports/gpu-tests ]] || return 0
  python3 -W ignore -m tarfile --extract gpu-tests.tar.xz "$reports"
  ln -sfn "$PWD/lib" "$reports/lib"
}

run_unit() {
  local program=$1 shard stem pids=() failed=0
  stem=$reports/$(basename "$program")
  for ((shard = 0; shard < jobs; ++shard)); do
    GTEST_TOTAL_SHARDS=$jobs GTEST_SHARD_INDEX=$shard timeout 600 "$program" --gtest_brief=1 \
      "--gtest_output=xml:$stem.$shard.xml" &>"$stem.$shard.log" &
    pids+=($!)
  done
  for shard in "${!pids[@]}"; do
    wait "${pids[shard]}" && continue
    echo "$program exited with $?:"
    head -n 25 "$stem.$shard.log" | cut -c 1-300
    failed=1
  done
  return "$failed"
}

run_pytest() {
  local name=$1
  shift
  python3 -m pytest -q --tb=line -p no:cacheprovider --numprocesses "$jobs" --dist worksteal \
    --bin-dir=bin --device=cuda --junitxml="$reports/$name.xml" "$@"
}

run_opinfo() {
  python3 -m tests.opinfo --bin-dir=bin --device=cuda --jobs="${KILN_JOBS:-$(nproc)}" --samples=2 \
    --slice=200 --whole=float32 --journal="$reports/opinfo.jsonl"
}

# A finding makes the sanitizer's exit status, and so the server fixture, fail.
run_sanitizer() {
  local tool=$1 failed=0
  shift
  local flags="--tool $tool --error-exitcode 99 --log-file $reports/$tool.%p.log"
  run_pytest "$tool" --server-wrapper="compute-sanitizer $flags ${KILN_SANITIZER_FLAGS:-}" \
    tests/conformance -k test_founding "$@" || failed=1
  head --quiet -n 20 "$reports/$tool".*.log || failed=1
  return "$failed"
}

status=0
for suite in "${suites[@]}"; do
  echo "== $suite"
  case $suite in
    unit)
      unpack_programs
      for program in "$reports"/gpu-tests/*_test; do run_unit "$program" || status=1; done
      ;;
    conformance) run_pytest conformance tests/conformance "$@" || status=1 ;;
    faults)
      unpack_programs
      ln -sfn "$reports/gpu-tests" tests/bin
      run_pytest faults tests/system/test_faults.py -k sticky_error "$@" || status=1
      ;;
    soak)
      PYTHONPATH=client/python python3 -m tests.soak --bin-dir=bin --device=cuda \
        --requests="${KILN_SOAK_REQUESTS:-1000000}" || status=1
      ;;
    opinfo) run_opinfo || status=1 ;;
    *) run_sanitizer "$suite" "$@" || status=1 ;;
  esac
done
! compgen -G "$reports/*.xml" >/dev/null || python3 count_results.py "$reports"/*.xml
exit "$status"
