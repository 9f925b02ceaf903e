#!/usr/bin/env bash
# Runs the core tests on the lowest versions that pyproject.toml admits, with the extensions that
# PYTHON has built in place. Needs micromamba: PyPI's torch of that age comes with 5 GB of CUDA.
# Arguments go to pytest in place of TESTS.
set -euo pipefail
cd "$(dirname "$0")/.."

TESTS=(
    tests/collate/test_{batches,padding}.py
    tests/detection/test_{mosaic,yolo}.py
    tests/integrations/test_{dataloader,dataloader_parity}.py
    tests/ops/test_{audio,decode,decode_video,image_endings,video_frames}.py
    tests/outputs/test_{outputs,pinned_tensors}.py
    tests/sources/test_{lines,paths,remote_files,sources,tar_members,tar_shards,tfrecords}.py
    tests/stats/test_stats.py
    tests/tables/test_{arrow,media,parquet,types}.py
    tests/text/test_{pack,rust_tokenizer,token_file}.py
)
[ $# = 0 ] || TESTS=("$@")

python=${PYTHON:-.venv/bin/python}
out=$(mktemp -d)
trap 'rm -rf "$out"' EXIT
"$python" tools/lowest-versions.py >"$out/lowest.txt"
lowest() { sed -n "s/^$1==//p" "$out/lowest.txt"; }

micromamba create --quiet --yes --prefix "$out/env" --channel conda-forge pip \
    "python=$("$python" -c 'import sys; print(*sys.version_info[:2], sep=".")')" \
    "pytorch=$(lowest torch).0=cpu_generic*" "torchvision=*=cpu*" "numpy=$(lowest numpy).0"
# The rest comes from PyPI, as it does for users.
"$out/env/bin/pip" install --quiet --no-compile --requirement "$out/lowest.txt" \
    opencv-python-headless psutil pyftpdlib pytest pytest-timeout pytest-xdist webdataset

PYTHONPATH=$PWD/src RINGLOAD_CASES=20 "$out/env/bin/python" -m pytest -q -p no:cacheprovider \
    -n auto --maxprocesses 4 -m "not frameworks" "${TESTS[@]}"
