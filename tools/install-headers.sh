#!/bin/sh
# Installs the compiler and the codec headers where they are missing and apt can get them.
# Without the headers ringload still builds, and decodes through Pillow.
has() { printf '#include <stdio.h>\n#include <%s>\n' "$1" | "${CC:-cc}" -E - >/dev/null 2>&1; }

has jpeglib.h && has zlib.h && has libdeflate.h && exit 0
packages="gcc libc6-dev libjpeg-dev zlib1g-dev libdeflate-dev"
[ "$(id -u)" = 0 ] || sudo=sudo
if ! { command -v apt-get >/dev/null && $sudo apt-get update -qq && $sudo apt-get install -y -qq $packages; }; then
    echo "Could not install $packages. Install their equivalents for the fast path." >&2
fi
