"""Check that the installed wheel is typed, and decodes with its own, licensed, codecs."""

from importlib import metadata
from pathlib import Path

from ringload._native import image

package = Path(image.__file__).resolve().parents[1]
assert image.HAS_JPEG and image.HAS_PNG, "the wheel was built without a codec"

assert (package / "py.typed").exists()
for extension in package.glob("_native/*.so"):
    stub = extension.with_name(extension.name.partition(".")[0] + ".pyi")
    assert stub.exists(), f"{stub} is missing"

mapped = {Path(line.split()[-1]) for line in Path("/proc/self/maps").read_text().splitlines()}
for library in ("libjpeg", "libdeflate"):
    folders = {path.parent.name for path in mapped if path.name.startswith(library)}
    assert folders - {"pillow.libs"} == {"ringload.libs"}, f"{library} comes from {folders}"

licenses = {file.name for file in metadata.files("ringload") if "licenses" in file.parts}
assert licenses >= {"LICENSE", "NOTICE", "libjpeg-turbo.txt", "libdeflate.txt"}, licenses
print("The wheel has its stubs, codecs and licences.")
