"""No built-in source escapes the contract suite."""

import ringload as rl
from contract.sources import ROWS

NOT_SOURCES = {"Feature", "FileCache", "LengthBuckets", "Loader", "Pad"}


def test_every_exported_source_has_a_row():
    classes = {name for name in rl.__all__ if isinstance(getattr(rl, name), type)}
    sources = {name for name in classes if not issubclass(getattr(rl, name), Exception)}
    assert sources - NOT_SOURCES - {row.name.split()[0] for row in ROWS} == set()


def test_a_row_writes_the_source_that_it_names(row, write):
    data = write(5, first=3)
    assert isinstance(data.source, getattr(rl, row.name.split()[0], object))
    with data.plain_loader() as loader:
        assert sorted(data.numbers(loader)) == [3, 4, 5, 6, 7]
