#!/bin/sh
# Builds this checkout, runs the GPU tests and benchmarks, and prints a report. Nothing is
# downloaded, and every step has a limit, so that the whole ends within 8 minutes.
# The Python (set PYTHON to choose it) needs: torch, NumPy, Cython, setuptools, Pillow, rich,
# threadpoolctl, psutil, pytest and pytest-timeout.
cd "$(dirname "$0")/.." || exit
python=${PYTHON:-python3}
build=$(mktemp -d)
trap 'rm -rf "$build"' EXIT
export PYTHONPATH="$build/lib" PYTHONUNBUFFERED=1
status=0
run() {
    limit=$1
    shift
    printf '\n== %s\n' "$*"
    timeout "$limit" "$@" || status=1
}

run 5 nvidia-smi --query-gpu=name,driver_version --format=csv,noheader
status=0
run 150 "$python" setup.py --quiet build --build-lib "$build/lib" --build-temp "$build/temp" -j "$(nproc)"
run 20 "$python" -c 'import sys, torch; print(sys.version, torch.__version__); sys.exit(None if torch.cuda.is_available() else "torch finds no GPU")'
[ "$status" = 0 ] || exit 1
run 180 "$python" -m pytest -m gpu -q -rP -p no:cacheprovider tests/test_gpu.py
run 40 "$python" -m ringload.bench --device cuda --seconds 4
# A step long enough for two workers to keep up.
run 40 "$python" -m ringload.bench --device cuda --seconds 6 --step-ms 200
exit "$status"
