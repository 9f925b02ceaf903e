#!/bin/sh
# Builds the codecs that wheels bundle, and installs them under the prefix given. The manylinux
# image's own libjpeg-turbo is too old. Needs curl, cmake and, on x86-64, nasm.
set -eu
prefix=${1:?usage: build-codecs.sh PREFIX}
licenses=$(cd "$(dirname "$0")/../licenses" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

build() {
    name=$1 url=$2 sha256=$3 license=$4
    shift 4
    curl --fail --silent --show-error --location --retry 3 --output "$work/$name.tar.gz" "$url"
    echo "$sha256  $work/$name.tar.gz" | sha256sum --check
    mkdir "$work/$name"
    tar -xzf "$work/$name.tar.gz" -C "$work/$name" --strip-components 1
    # The wheel ships our copy, which has to be that of this version.
    diff "$work/$name/$license" "$licenses/$name.txt"
    cmake -S "$work/$name" -B "$work/$name-build" -DCMAKE_BUILD_TYPE=Release \
        -DCMAKE_INSTALL_PREFIX="$prefix" -DCMAKE_INSTALL_LIBDIR:PATH="$prefix/lib" "$@"
    cmake --build "$work/$name-build" --parallel "$(nproc)" --target install
}

build libjpeg-turbo \
    https://github.com/libjpeg-turbo/libjpeg-turbo/releases/download/3.1.2/libjpeg-turbo-3.1.2.tar.gz \
    8f0012234b464ce50890c490f18194f913a7b1f4e6a03d6644179fa0f867d0cf LICENSE.md \
    -DREQUIRE_SIMD=ON -DENABLE_STATIC=OFF -DWITH_TURBOJPEG=OFF
build libdeflate \
    https://github.com/ebiggers/libdeflate/archive/refs/tags/v1.24.tar.gz \
    ad8d3723d0065c4723ab738be9723f2ff1cb0f1571e8bfcf0301ff9661f475e8 COPYING \
    -DLIBDEFLATE_BUILD_STATIC_LIB=OFF -DLIBDEFLATE_BUILD_GZIP=OFF
