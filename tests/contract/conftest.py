import tempfile
import weakref
from pathlib import Path

import pytest
import threadpoolctl

from contract.loading import Written
from contract.sources import ROWS

# Forked workers inherit what this loads, which is a third of the time that they take to start.
threadpoolctl.threadpool_info()


@pytest.fixture(params=ROWS, ids=str)
def row(request):
    """A test that is for some kinds of source only gives its own values for `row`."""
    return request.param


@pytest.fixture
def write(row, tmp_path):
    """`write(size)` makes the row's source, with samples that are numbered from `first`."""
    loaders = weakref.WeakSet()
    with tempfile.TemporaryDirectory(dir=tmp_path) as root:  # pytest would keep the large ones.

        def write(size, padding=0, first=0):
            folder = Path(tempfile.mkdtemp(dir=root))
            source = row.write(folder, range(first, first + size), padding)
            return Written(row, folder, size, source, loaders)

        yield write
        for loader in list(loaders):
            loader.close()
