"""A library is adapted once, and whole, in whatever order it and anygpu are imported."""

import importlib
import importlib.util
import sys

import pytest
from anygpu._imports import when_imported

ASKS_FOR_IT = """
from anygpu._imports import when_imported
seen = []
for _ in range(2):
    when_imported(__name__, lambda module: seen.append(module.last))
last = "whole"
"""


@pytest.fixture
def library(tmp_path, monkeypatch):
    """The file of a module with that name."""
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path / "library.py"
    sys.modules.pop("library", None)


def test_a_library_that_was_looked_for_before_its_import_is_adapted(library):
    library.write_text("last = 'whole'")
    seen = []
    when_imported("library", lambda module: seen.append(module.last))
    assert importlib.util.find_spec("library") and seen == []
    importlib.reload(importlib.import_module("library"))
    assert seen == ["whole"]


def test_a_library_that_imports_us_is_adapted_when_it_is_complete(library):
    library.write_text(ASKS_FOR_IT)
    assert importlib.import_module("library").seen == ["whole", "whole"]


def test_a_library_that_fails_after_importing_us_raises_its_own_error(library):
    library.write_text(ASKS_FOR_IT.replace('last = "whole"', "1 / 0"))
    with pytest.raises(ZeroDivisionError):
        importlib.import_module("library")
