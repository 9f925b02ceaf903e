#!/usr/bin/env bash
# Installs the last commit in each supported way, in fresh environments outside the checkout.
#
#     OLDEST=python3.10 NEWEST=python3.15 tools/check-installs.sh [CHECK...]
#
# Needs gcc, git, and the headers of libjpeg-turbo, libdeflate and zlib. With WORK set to a folder,
# logs stay there, and a later run reuses its sdist and wheel.
set -euo pipefail

CHECKS=(sdist wheel git no_headers pillow_simd oldest_tests newest_tests)
[ $# = 0 ] || CHECKS=("$@")
OLDEST=${OLDEST:-python3.10}
NEWEST=${NEWEST:-python3.15}
repository=$(cd "$(dirname "$0")/.." && pwd)
if [ -z "${WORK:-}" ]; then
    WORK=$(mktemp -d)
    trap 'rm -rf "$WORK"' EXIT
fi
mkdir -p "$WORK"
cd "$WORK"
WORK=$PWD
unset PYTHONPATH RINGLOAD_NO_CODECS
export RINGLOAD_CACHE=$WORK/cache PIP_NO_COMPILE=0 # To pip, 0 means "do not compile".

fresh() {
    "$2" -m venv --clear "$WORK/env-$1"
    use "$1"
}

use() { PATH=$WORK/env-$1/bin:$PATH; }

# `make dist` builds its wheel from the sdist, as `pip install` of that would. Keeping the wheel from
# before its repair saves three builds.
need_dist() {
    [ ! -d unpacked ] || return 0
    rm -rf clone
    git clone "$repository" clone
    PYTHON=$OLDEST clone/tools/build-dist.sh dist built
    mkdir unpacked
    tar -xzf dist/*.tar.gz -C unpacked --strip-components 1
}

# The argument is how the doctor should say that JPEG and PNG are decoded.
expect() {
    local doctor
    doctor=$(ringload doctor)
    echo "$doctor"
    [ "$(grep -cE "^(JPEG|PNG) +$1" <<<"$doctor")" = 2 ]
    ringload bench --seconds 1
    sed -n '/^```python/,/^```$/{/^```/!p}' "$repository/README.md" | python - | grep '(128, 3, 224, 224)'
}

# The modules that import neither torch nor anything that depends on it.
run_tests() {
    local tests
    pip install psutil pytest pytest-timeout
    mapfile -t tests < <(grep -rLE '^(import|from) .*(torch|webdataset|ml_dtypes|tensorflow|media )' \
        --include 'test_*.py' --exclude-dir release unpacked/tests | sort)
    python -m pytest -q -p no:cacheprovider --tb=short -m "not frameworks and not torch" "${tests[@]}"
}

check_sdist() {
    need_dist
    git -C clone ls-files src ext tests | while read -r file; do ls "unpacked/$file" >/dev/null; done
    fresh sdist "$OLDEST"
    # The lowest versions that pyproject.toml admits, without the extras.
    sed -n '/^dependencies/p' unpacked/pyproject.toml | grep -oE '[a-z_-]+>=[0-9.]+' |
        sed 's/>=/==/' >lowest.txt
    grep numpy== lowest.txt
    pip install --requirement lowest.txt built/*.whl
    expect native
}

check_wheel() {
    need_dist
    fresh wheel "$OLDEST"
    PATH=$WORK/env-wheel/bin CC=false pip install --only-binary :all: dist/*.whl
    python "$repository/tools/check-wheel.py"
    expect native
}

check_git() {
    fresh git "$NEWEST"
    pip install -v --no-cache-dir "git+file://$repository"
    expect native
}

check_no_headers() {
    need_dist
    # A compiler whose header folders have everything else. It does not optimise, to save time.
    local folder flags=-nostdinc
    rm -rf headers
    for folder in $(gcc -E -v -xc /dev/null 2>&1 | sed -n '/^#include </,/^End/s/^ //p'); do
        mkdir -p "headers/${folder//\//_}"
        find "$folder/" -mindepth 1 -maxdepth 1 ! -name jpeglib.h ! -name libdeflate.h \
            -exec ln -st "headers/${folder//\//_}" {} +
        flags+=" -isystem $WORK/headers/${folder//\//_}"
    done
    printf '#!/bin/sh\nexec gcc %s "$@" -O0\n' "$flags" >headers/cc
    chmod +x headers/cc
    fresh no_headers "$OLDEST"
    CC=$WORK/headers/cc pip install -v --no-cache-dir dist/*.tar.gz
    expect "through Pillow" 2>warnings.txt || { cat warnings.txt && false; }
    cat warnings.txt
    python -m ringload.bench --seconds 1 --workers 2 2>warnings.txt
    [ "$(grep -c "built without libjpeg-turbo and libdeflate" warnings.txt)" = 1 ]
}

check_pillow_simd() {
    need_dist
    fresh pillow_simd "$OLDEST"
    pip install built/*.whl
    bash -ec "$(grep '^pip uninstall.*pillow-simd' "$repository/docs/install.md")"
    python -c 'import PIL; assert "post" in PIL.__version__, PIL.__version__'
    expect native
}

check_oldest_tests() {
    [ -d env-sdist ] || check_sdist
    use sdist
    run_tests
}

check_newest_tests() {
    need_dist
    [ -d env-git ] || check_git
    use git
    run_tests
}

status=0
for check in "${CHECKS[@]}"; do
    # As the condition of an `if`, a check would carry on after a failure.
    set +e
    (set -ex && "check_$check") >"$check.log" 2>&1
    result=$?
    set -e
    if [ "$result" = 0 ]; then
        echo "ok      $check"
    else
        tail -n 40 "$check.log"
        echo "FAILED  $check"
        status=1
    fi
done
exit "$status"
