#!/usr/bin/env bash
# Builds the sdist, and from it a wheel that contains its codecs, for the Python that PYTHON names.
#
#     tools/build-dist.sh FOLDER [FOLDER_FOR_THE_WHEEL_WITHOUT_CODECS]
set -euo pipefail
out=${1:?Usage: tools/build-dist.sh FOLDER}
repository=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
plain=${2:-$work/plain}

"${PYTHON:-python3}" -m venv "$work/env"
PATH=$work/env/bin:$PATH
pip install --quiet auditwheel build patchelf
python -m build --outdir "$plain" "$repository"
auditwheel repair --wheel-dir "$work/repaired" "$plain"/*.whl
pip install --quiet "$work"/repaired/*.whl
python "$repository/tools/check-wheel.py"
mkdir -p "$out"
mv "$plain"/*.tar.gz "$work"/repaired/*.whl "$out"
