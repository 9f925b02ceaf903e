#!/usr/bin/env bash
# Packs the working tree into a folder that runs the GPU report offline, with no compiler:
# wheels of ringload and of all it needs beyond torch and torchvision, the tests and the benchmarks.
#
#     KIT_PYTHON=3.12 tools/build-gpu-kit.sh
#
# KIT_PYTHON is the version on the GPU machine. If no such Python is on PATH, micromamba gets one.
# Up to 250 photos are taken from $RINGLOAD_DATA/imagenet; without them the report generates its own.
set -euo pipefail
cd "$(dirname "$0")/.."
version=${KIT_PYTHON:-3.12}
limit_mib=56 # With the checkout, that stays under 64.

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
kit=$work/kit
copy() {
    mkdir -p "$1"
    tar -c --exclude '*.so' --exclude '*.egg-info' --exclude __pycache__ "${@:2}" | tar -xC "$1"
}

sh tools/install-headers.sh
if ! "python$version" -m venv "$work/env" 2>/dev/null; then
    rm -rf "$work/env"
    micromamba create --quiet --yes --prefix "$work/env" --channel conda-forge "python=$version" pip
fi
PATH=$work/env/bin:$PATH
pip install --quiet --no-compile auditwheel patchelf

# From a copy, so that no earlier build gets into the wheel, and another may run meanwhile.
copy "$work/source" LICENSE MANIFEST.in README.md ext licenses pyproject.toml setup.py src
copy "$kit" bench pyproject.toml tests
(cd "$work/source" && find ext src -type f -exec sha256sum {} +) >"$kit/sources.sha256"
(cd "$kit" && find bench tests -type f -exec sha256sum {} +) >>"$kit/sources.sha256"
git describe --always --dirty >"$kit/commit.txt" 2>/dev/null || echo unknown >"$kit/commit.txt"

pip wheel --quiet --no-deps --wheel-dir "$work/built" "$work/source"
auditwheel repair --wheel-dir "$work/repaired" "$work"/built/*.whl 2>"$work/log" ||
    { cat "$work/log" && false; }
pip install --quiet --no-compile "$work"/repaired/*.whl
python tools/check-wheel.py
pip download --quiet --only-binary :all: --dest "$kit/wheels" \
    "$work"/repaired/*.whl psutil pytest pytest-timeout
rm "$kit"/wheels/{numpy,pillow}-*.whl # torchvision needs them, so the machine has its own.

if [ -n "${RINGLOAD_DATA:-}" ]; then
    PYTHONPATH=bench python -B - "$RINGLOAD_DATA" "$kit/data" <<'PYTHON'
import pathlib, sys, workload_files
workload_files.copied_imagenet(*map(pathlib.Path, sys.argv[1:]), 250)
PYTHON
fi

size_mib=$(du -sm --apparent-size "$kit" | cut -f1)
if [ "$size_mib" -gt "$limit_mib" ]; then
    echo "The kit has $size_mib MiB, over $limit_mib. Unset RINGLOAD_DATA to leave its photos out." >&2
    exit 1
fi
mkdir -p build
rm -rf build/gpu-kit
mv "$kit" build/gpu-kit
echo "build/gpu-kit has $size_mib MiB. On the GPU machine: python$version gpu-kit/bench/gpu_report.py"
