"""An error that is raised in one process is the same error in another."""

import copyreg
import errno
import importlib
import pickle
import re
from pathlib import Path

import pytest
from tblib import pickling_support

import lazyops
import lazyops_scheduler


def error_classes():
    for package in lazyops, lazyops_scheduler:
        root = Path(package.__file__).parent
        for path in sorted(root.rglob("*.py")):
            if re.search(r"^class \w+\(.*(Error|Exception|NoRule)", path.read_text(encoding="utf-8"), re.MULTILINE):
                module = importlib.import_module(".".join(path.relative_to(root.parent).with_suffix("").parts))
                classes = [value for value in vars(module).values() if isinstance(value, type)]
                yield from (c for c in classes if issubclass(c, Exception) and c.__module__ == module.__name__)


@pytest.fixture(params=["plain", "tblib"])
def sent(request):
    """A function that raises an error, and returns what another process would make of it."""

    def send(error):
        try:
            raise error
        except Exception:
            copyreg.dispatch_table.pop(type(error), None)
            if request.param == "tblib":
                pickling_support.install(error)
            return pickle.loads(pickle.dumps(error))

    before = dict(copyreg.dispatch_table)
    yield send
    copyreg.dispatch_table.clear()
    copyreg.dispatch_table.update(before)


def test_every_class_keeps_its_message_notes_and_attributes(sent):
    classes = list(error_classes())
    assert {lazyops.MemoryBudgetError, lazyops.GradientError, lazyops.AxisError} < set(classes)
    for kind in classes:
        error = kind("what went wrong")
        error.add_note("where")
        error.chunk_type = int
        copy = sent(error)
        assert (type(copy), str(copy), copy.args) == (kind, str(error), error.args)
        assert (copy.__notes__, copy.chunk_type) == (["where"], int)


def test_the_fields_of_the_built_in_classes_are_kept(sent):
    copy = sent(error := lazyops.StorageError(errno.ENOSPC, "no room", "a.zarr"))
    assert (copy.errno, copy.strerror, copy.filename, str(copy)) == (errno.ENOSPC, "no room", "a.zarr", str(error))
    copy = sent(error := lazyops.AxisError(3, 2))
    assert (copy.axis, copy.ndim, str(copy)) == (3, 2, str(error))
