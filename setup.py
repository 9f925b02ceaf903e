"""Builds the extensions. Codec libraries are used where their headers are installed."""

import copy
import itertools
import multiprocessing
import os
import platform
import tempfile
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CCompilerError

JOBS = min(len(os.sched_getaffinity(0)), 8)

# Other libjpegs cannot crop, and old libjpeg-turbos have bugs in cropping and skipping. Those fixed
# in 2.1.3 and 2.1.4 are in merged upsampling and buffered-image mode, which we do not use.
JPEG_PROBE = """
#include <stdio.h>
#include <jpeglib.h>
#if LIBJPEG_TURBO_VERSION_NUMBER < 2001001 || BITS_IN_JSAMPLE != 8
#error "ringload needs libjpeg-turbo 2.1.1 or later"
#endif
int main(void) {
    jpeg_mem_src(0, 0, 0);
    jpeg_crop_scanline(0, 0, 0);
    return JCS_EXT_BGR + jpeg_skip_scanlines(0, 0);
}
"""

# The macro that enables a codec: its library, and a program that links only against that one.
CODECS = {
    "RINGLOAD_JPEG": ("jpeg", JPEG_PROBE),
    "RINGLOAD_PNG": (
        "deflate",
        "#include <libdeflate.h>\nint main(void) { return !libdeflate_alloc_decompressor(); }",
    ),
}

# Skylake is slow at a jump that touches a multiple of 32 bytes. For gcc, and for clang.
JUMP_ALIGNMENT = ("-Wa,-mbranches-within-32B-boundaries", "-mbranches-within-32B-boundaries")

IMAGE_SOURCES = """
    render.c store.c portable.c avx2.c avx512.c short_taps.c neon.c png.c png_rows.c png_avx2.c
    ../ring/blob_store.c ../ring/sys.c
    jpeg/libjpeg.c jpeg/scan_open.c jpeg/scan_index.c jpeg/scan_skips.c jpeg/scan_decode.c
    jpeg/scan_lanes.c jpeg/scan_pixels.c jpeg/scan_avx2.c jpeg/scan_avx512.c jpeg/scan_entries.c
"""
EFFECT_SOURCES = "warp.c warp_avx2.c warp_avx512.c range.c colour.c blur.c box_blur.c mix.c noise.c"


def extension(folder: str, module: str, *sources: str) -> Extension:
    return Extension(
        f"ringload._native.{module}",
        [os.path.normpath(f"ext/{folder}/{name}") for name in (f"{module}.pyx", *sources)],
        depends=sorted(str(path) for path in Path("ext", folder).rglob("*.h")),
        include_dirs=[f"ext/{folder}", "ext/ring", numpy.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION")],
        # Fused multiply-adds would make pixels depend on the processor.
        extra_compile_args=[
            "-O3",
            "-g1",
            "-ffp-contract=off",
            "-fvisibility=hidden",
            "-pthread",
            "-Wno-array-bounds",
        ],
        extra_link_args=["-pthread"],
        libraries=["m"],
    )


class BuildWithCodecs(build_ext):
    def build_extension(self, ext: Extension) -> None:
        if ext.name.endswith(".image") and not os.environ.get("RINGLOAD_NO_CODECS"):
            for macro, (library, program) in CODECS.items():
                if self.links(library, program):
                    ext.define_macros.append((macro, "1"))
                    ext.libraries.append(library)
                else:
                    self.warn(f"found no usable lib{library}, so Pillow will decode in its place")
        ext.extra_compile_args += self.jump_alignment
        # Extensions share sources, and in parallel would overwrite each other's object files.
        command = copy.copy(self)
        command.build_temp = os.path.join(self.build_temp, ext.name)
        build_ext.build_extension(command, ext)

    def build_extensions(self) -> None:
        usable = (flag for flag in JUMP_ALIGNMENT if self.links("m", "int main(void) {}", flag))
        self.jump_alignment = [*itertools.islice(usable, platform.machine() == "x86_64")]
        super().build_extensions()

    def links(self, library: str, program: str, *flags: str) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "probe.c")
            source.write_text(program)
            try:
                objects = self.compiler.compile([str(source)], folder, extra_postargs=[*flags])
                self.compiler.link_executable(objects, "probe", folder, libraries=[library])
            except CCompilerError:
                return False
        return True

    def finalize_options(self) -> None:
        super().finalize_options()
        self.force = True  # A codec's headers may have appeared since the last build.
        self.parallel = self.parallel or JOBS


# Under any other start method, Cython's workers would run this file again.
multiprocessing.set_start_method("fork", force=True)

setup(
    ext_modules=cythonize(
        [
            extension("ring", "memory", "control.c", "sys.c"),
            extension("ring", "pool", "control.c", "sys.c"),
            extension("ring", "claims", "control.c", "sys.c"),
            extension("ring", "samples"),
            extension("ring", "deferred"),
            extension("ring", "packing"),
            extension("ring", "blocks"),
            extension("ring", "meter", "sys.c"),
            extension("ring", "rows"),
            extension("ring", "files", "file_thread.c", "sys.c"),
            extension("ring", "blobs", "blob_store.c", "sys.c"),
            extension("image", "image", *IMAGE_SOURCES.split()),
            extension("image", "layers"),
            extension("image", "masks", "shapes.c"),
            extension("image", "edits"),
            extension("image", "moves"),
            extension("image", "augments"),
            extension("records", "records", "example.c", "crc32c.c"),
            extension("records", "tar"),
            extension("records", "tar_samples", "../ring/sys.c"),
            extension("records", "lines"),
            extension("records", "bins"),
            extension("tables", "cells"),
            extension("tables", "columns"),
            extension("image", "effects", *EFFECT_SOURCES.split()),
        ],
        build_dir="build/cython",
        include_path=["src", "ext/ring", "ext/image", "ext/records", "ext/tables"],
        compiler_directives={"language_level": 3, "auto_pickle": False},
        nthreads=JOBS,
        quiet=True,
    ),
    cmdclass={"build_ext": BuildWithCodecs},
)
