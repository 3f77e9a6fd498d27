"""The spill folder of a run that was killed does not stay for ever."""

import subprocess
import sys

from lazyops_scheduler.runtime.scratch import Folder

DIE = """
import os, sys, numpy
from lazyops_scheduler.runtime.scratch import Folder
lease = Folder.new(sys.argv[1])
lease.scratch.write("buffer", "file", [numpy.ones(9, "u1")], 9)
os._exit(0)
"""


def test_the_next_run_removes_it_and_nothing_else(tmp_path, monkeypatch):
    (tmp_path / "lazyops-notes").mkdir()
    living = Folder.new(str(tmp_path))
    others = set(tmp_path.iterdir())
    subprocess.run([sys.executable, "-c", DIE, tmp_path], check=True)
    with monkeypatch.context() as patch:
        patch.setattr("socket.gethostname", lambda: "another host")
        Folder.new(str(tmp_path)).end()
    assert set(tmp_path.iterdir()) > others
    Folder.new(str(tmp_path)).end()
    assert set(tmp_path.iterdir()) == others
    living.end()
