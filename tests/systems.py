"""Marks for tests whose situation cannot arise on Windows."""

import os

import pytest

needs_modes = pytest.mark.skipif(os.name == "nt", reason="on Windows, no mode or group says who may use a file")
needs_links = pytest.mark.skipif(os.name == "nt", reason="on Windows, only administrators make symbolic links")
replaces_open_files = pytest.mark.skipif(os.name == "nt", reason="Windows replaces no file that is open")
only_on_windows = pytest.mark.skipif(os.name != "nt", reason="runs on Windows, as in .ci/windows")
