#!/usr/bin/env bash
# Cross-compiles the C under ext/ for AArch64, and runs tests/native/kernels.c under qemu, which
# checks bytes and says nothing about speed. Installs the tools with apt where they are missing.
# Arguments go to the test: [SEED [PLANS]].
set -euo pipefail
cd "$(dirname "$0")/.."

cc=aarch64-linux-gnu-gcc
if ! { command -v qemu-aarch64 && $cc -E -include stdio.h - </dev/null; } >/dev/null 2>&1; then
    packages=(gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user)
    apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
    [ "$(id -u)" = 0 ] || apt=(sudo "${apt[@]}")
    if ! { "${apt[@]}" update && "${apt[@]}" install -y --no-install-recommends "${packages[@]}"; }; then
        echo "Could not install ${packages[*]}. Install their equivalents." >&2
        exit 1
    fi
fi

out=$(mktemp -d)
trap 'rm -rf "$out"' EXIT
# As in setup.py. Without the codecs' macros, no file needs a header from outside libc.
flags=(-O3 -ffp-contract=off -pthread -Wall -Werror -Wno-array-bounds -Iext/ring -Iext/image)
find ext -type d -exec mkdir -p "$out/{}" \;
find ext -name '*.c' | xargs -P "$(nproc)" -I{} $cc "${flags[@]}" -c {} -o "$out/{}.o"

$cc "${flags[@]}" -Iext/image -Iext/records -o "$out/kernels" tests/native/kernels.c \
    "$out"/ext/image/{render,store,portable,avx2,avx512,neon,warp}.c.o \
    "$out"/ext/{ring/sys,records/crc32c}.c.o -lm -Wl,--wrap=malloc,--wrap=calloc,--wrap=free
# The oldest kind of core, so that an instruction from a later extension fails.
qemu-aarch64 -cpu cortex-a53 -L /usr/aarch64-linux-gnu "$out/kernels" "$@"
