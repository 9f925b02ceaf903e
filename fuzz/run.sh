#!/usr/bin/env bash
# Usage: fuzz/run.sh NAME SECONDS [libFuzzer's options, or inputs to replay]
# Runs fuzz/NAME.c or fuzz/NAME.py. The corpus and any failing input stay in build/fuzz/NAME.
# PYTHON needs ringload's dependencies, with the extensions built in place, as `make test` leaves
# them. Files under RINGLOAD_DATA add to the seeds.
set -euo pipefail
cd "$(dirname "$0")/.."
name=${1:?Usage: fuzz/run.sh NAME SECONDS} seconds=${2:?Usage: fuzz/run.sh NAME SECONDS}
python=${PYTHON:-.venv/bin/python} out=$PWD/build/fuzz/$name tools=$PWD/build/fuzz/tools

# What a harness is compiled with. For one in Python, there are also extensions to instrument.
case $name in
    png) native="-DRINGLOAD_PNG ext/image/png*.c -ldeflate -lpng" ;;
    jpeg) native="-DRINGLOAD_JPEG ext/image/jpeg/*.c ext/ring/blob_store.c ext/ring/sys.c
        -Wl,--wrap=scan_region -ljpeg" ;;
    example) native="ext/records/example.c" ;;
    tfrecord) native="ext/records/example.c ext/records/crc32c.c" extensions=records ;;
    tar) native=ext/ring/sys.c extensions="tar tar_samples" ;;
    coco | yolo) native=ext/image/shapes.c extensions=masks ;;
    lines) native= extensions=lines ;;
    arrow) native= extensions="cells columns" ;;
    lists | parquet | video | audio | tokens | archive) native= ;;
    *) echo "There is no harness '$name'. Add it to $0." >&2 && exit 2 ;;
esac

mkdir -p "$out/corpus" "$out/seeds"
if [ -n "$native${extensions:-}" ] && ! printf '#include <png.h>\nint LLVMFuzzerTestOneInput(void) { return 0; }' |
    clang -fsanitize=fuzzer,address -x c - -o "$out/probe" 2>/dev/null; then
    sh tools/install-headers.sh
    [ "$(id -u)" = 0 ] || sudo=sudo
    ${sudo:-} apt-get update -qq
    ${sudo:-} apt-get install -y -qq clang libclang-rt-dev libpng-dev
fi
"$python" fuzz/seeds.py "$name" "$out/seeds"

compile=(clang -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all -Iext/{image,records,ring,tables})
options=(-max_total_time="$seconds" -max_len=8192 -timeout=30 -print_final_stats=1 -print_funcs=0)
options+=(-artifact_prefix="$out/" "${@:3}")
[ -f "${!#}" ] || options+=("$out/corpus" "$out/seeds")
# Older sanitizer runtimes crash where the kernel randomises addresses widely.
launch=(setarch -R env) && "${launch[@]}" true 2>/dev/null || launch=(env)

if [ -f "fuzz/$name.c" ]; then
    "${compile[@]}" -fsanitize=fuzzer "fuzz/$name.c" $native -o "$out/harness"
    exec "${launch[@]}" "$out/harness" "${options[@]}"
fi

[ -d "$tools/atheris" ] || "$python" -m pip install --quiet --target "$tools" atheris Cython protobuf
rm -rf "$out/ringload" && cp -r src/ringload "$out"
export PYTHONPATH=$out:$tools
if [ -n "${extensions:-}" ]; then
    compile+=(-fsanitize=fuzzer-no-link -fPIC)
    launch+=(LD_PRELOAD="$tools/asan_with_fuzzer.so" ASAN_OPTIONS=detect_leaks=0:malloc_context_size=3)
fi
for extension in ${extensions:-}; do
    source=$(echo ext/*/"$extension.pyx") module=$out/ringload/_native/$extension made=$out/$extension
    if [ ! -f "$made.o" ] || [ -n "$(find "${source%/*}" -newer "$made.o")" ]; then
        includes=$("$python" -c 'import numpy, sysconfig
print("-I", numpy.get_include(), "-I", sysconfig.get_path("include"))')
        "$python" -m cython -3 -I ext/ring -I src --module-name "ringload._native.$extension" "$source" \
            -o "$made.c"
        "${compile[@]}" -O0 -w $includes -c "$made.c" -o "$made.o"
    fi
    rm -f "$module".*.so
    "${compile[@]}" -shared "$made.o" $native -o "$module.so"
done
exec "${launch[@]}" "$python" "fuzz/$name.py" "${options[@]}"
