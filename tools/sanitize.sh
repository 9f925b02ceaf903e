#!/usr/bin/env bash
# Runs the ring's protocol under ThreadSanitizer, the vector kernels between guard pages, and then
# TESTS against extensions built with AddressSanitizer and UndefinedBehaviorSanitizer. A report
# from any process fails it. Needs gcc, and a PYTHON with the dev extra.
# Arguments go to pytest in place of TESTS.
set -euo pipefail
cd "$(dirname "$0")/.."

TESTS=(
    tests/detection/test_coco.py::test_a_wrong_object_is_a_bad_sample_with_its_id
    tests/detection/test_coco.py::test_random_polygons_and_both_kinds_of_rle_equal_pycocotools
    tests/detection/test_mosaic.py
    tests/detection/test_targets.py::test_decoding_only_the_surviving_region_changes_no_pixel
    tests/integrations/test_open_image.py::test_native_calls_give_pillows_pixels
    tests/integrations/test_open_image.py::test_the_blur_is_pillows_at_any_size_and_radius
    tests/ops/test_augmentation.py
    tests/ops/test_clips.py::test_both_layouts_hold_the_same_values
    tests/ops/test_decode.py
    tests/ops/test_decode_video.py::test_a_crop_has_the_pixels_of_the_whole_frame
    tests/ops/test_geometry.py
    tests/ops/test_image_ops.py
    tests/ops/test_jpeg_index.py
    tests/ops/test_mixing.py
    tests/runtime/test_read_ahead.py::test_bad_files_on_a_slow_file_system_fail_as_on_a_fast_one
    tests/sources/test_lines.py
    tests/sources/test_tar_shards.py
    tests/sources/test_tfrecords.py
    tests/tables/test_arrow.py
    tests/tables/test_types.py
    tests/text/test_pack.py::test_fit_is_first_fit_decreasing
)
# The others spend their time in torchvision, or in repeating draws.
QUICK="not (statistics or real_photos or distribution or torchvisions_boxes or evenly"
QUICK+=" or common_promises or (no_others and (real or TrivialAugmentWide)))"
[ $# = 0 ] || TESTS=("$@") QUICK=

python=${PYTHON:-.venv/bin/python}
out=$(mktemp -d)
trap 'rm -rf "$out"' EXIT
# Older sanitizer runtimes crash where the kernel randomises addresses widely.
launch=(setarch -R env) && "${launch[@]}" true 2>/dev/null || launch=(env)

gcc -O1 -g -Wall -fsanitize=thread -pthread -Iext/ring -o "$out/ring_race" \
    tests/native/ring_race.c ext/ring/control.c ext/ring/sys.c
"${launch[@]}" TSAN_OPTIONS=halt_on_error=1 "$out/ring_race"

if grep -qw avx2 /proc/cpuinfo; then
    gcc -O2 -ffp-contract=off -Iext/{ring,image,records} -o "$out/kernels" tests/native/kernels.c \
        ext/image/{render,store,portable,avx2,avx512,short_taps,warp,warp_avx2,warp_avx512}.c \
        ext/{ring/sys,records/crc32c}.c -lm \
        -Wl,--wrap=malloc,--wrap=calloc,--wrap=free
    "$out/kernels"
fi

# setup.py's -O3 comes after CFLAGS and takes several times as long, so the compiler is wrapped.
# Python's flags make signed overflow wrap, which would hide it.
cat >"$out/cc" <<'END'
#!/bin/sh
exec gcc "$@" -O1 -g1 -fno-wrapv -fsanitize=address,undefined -fno-sanitize-recover=all
END
chmod +x "$out/cc"
# The build needs packages that an environment for tests may lack.
"$python" -c 'import Cython, setuptools' 2>/dev/null ||
    "$python" -m pip install --quiet --target "$out/tools" Cython setuptools
mkdir "$out/lib"
cp -r src/ringload "$out/lib"
rm -f "$out"/lib/ringload/_native/*.so
CC=$out/cc LDSHARED="$out/cc -shared" PYTHONPATH=$out/tools "$python" setup.py --quiet \
    build_ext --parallel "$(nproc)" --build-lib "$out/lib" --build-temp "$out/objects"

quick=malloc_context_size=5:quarantine_size_mb=32
# Reports go to files, since a test may expect a worker to die, or discard its output. With both
# runtimes loaded, UBSan writes to stderr regardless, so it aborts and ASan reports that.
# ASan cannot intercept C++ exceptions unless their library is loaded from the start.
launch+=(
    LD_PRELOAD="$(gcc -print-file-name=libasan.so) $(gcc -print-file-name=libstdc++.so.6)"
    ASAN_OPTIONS="log_path=$out/report:handle_abort=1:detect_leaks=0:allocator_may_return_null=1:$quick"
    UBSAN_OPTIONS="log_path=$out/report:abort_on_error=1"
    PYTHONPATH="$out/lib"
)
"${launch[@]}" "$python" - "$out/lib" <<'END'
import importlib, pathlib, sys

for stub in pathlib.Path(sys.argv[1], "ringload/_native").glob("*.pyi"):
    file = pathlib.Path(importlib.import_module(f"ringload._native.{stub.stem}").__file__)
    if file.parent != stub.parent or b"__asan_init" not in file.read_bytes():
        sys.exit(f"{file} is not the sanitized build.")
END
status=0
"${launch[@]}" "$python" -m pytest -q -n auto --maxprocesses 4 -m "not frameworks" -k "$QUICK" \
    "${TESTS[@]}" ||
    status=$?
if compgen -G "$out/report.*" >/dev/null; then
    cat "$out"/report.* >&2
    exit 1
fi
exit $status
