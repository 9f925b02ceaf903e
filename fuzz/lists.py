"""A list gives FormatError or a consistent source, the same with and without the block reader.

The first ten bytes choose the options.
"""

from unittest import mock

from harness import rl, run

from ringload.sources.listfile._text import Splitter

OPTIONS = {
    "image": [0, 1, -1, "path", {"x": 0, "y": 1}],
    "label": [0, 1, -1, "label", [], [1, 2]],
    "label_as": ["number", "class", "tags"],
    "classes": [["cat", "dog"], ["0", "1"]],
    "extension": ["", ".jpg", "png"],
    "delimiter": [*" \t\n,;|:^]\\#a\xa7"],
    "header": [True, False],
    "skip_lines": [0, 1, 2],
    "comments": [True, False],
    "encoding": ["cp1252", "utf-16", "utf-8-sig", "shift_jis"],
}


def read(path, options):
    try:
        source = rl.ListFile(path, **options)
    except rl.FormatError as error:
        assert str(path) in str(error)
        return None
    paths, labels = list(source.paths), source.labels
    assert len(paths) == len(source) > 0 and (labels is None or len(labels) == len(source))
    origins = [str(source.sample_origin(row)) for row in range(len(source))]
    return paths, None if labels is None else labels.tolist(), source.classes, origins


def check(data, path):
    options = {
        name: values[byte % len(values)]
        for (name, values), byte in zip(OPTIONS.items(), data, strict=False)
        if byte >= 128
    }
    path.write_bytes(data[len(OPTIONS) :])
    found = read(path, options)
    with mock.patch.object(Splitter, "_regular", lambda *_: None):
        expected = read(path, options)
    assert found == expected, (data[len(OPTIONS) :], options, found, expected)


if __name__ == "__main__":
    run(check)
