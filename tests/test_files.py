import signal
import stat
import subprocess
import sys

import pytest

from jaxmem.files import sole_writer, write_atomically

KILLED = """
import os, pathlib, signal, sys
from jaxmem import files

os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
files.write_atomically(pathlib.Path(sys.argv[1]), "new secret")
"""


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("exists", [True, False])
def test_a_killed_write_leaves_a_private_file_which_the_next_writer_deletes(tmp_path, exists):
    path, others = tmp_path / "my [1].state", tmp_path / ".0123abcd.other.state"
    if exists:
        path.write_text("secret")
    killed = subprocess.run([sys.executable, "-c", KILLED, path], umask=0o022)
    assert killed.returncode == -signal.SIGKILL
    [left] = set(tmp_path.iterdir()) - {path}
    assert (left.read_text(), mode(left)) == ("new secret", 0o600)
    others.touch()
    with sole_writer(path):
        assert (left.exists(), others.exists(), path.exists()) == (False, True, exists)


def test_a_new_file_gets_the_usual_mode_and_an_old_one_keeps_its_own(tmp_path):
    (tmp_path / "usual").touch()
    write_atomically(path := tmp_path / "ours", "one")
    assert mode(path) == mode(tmp_path / "usual")
    path.chmod(0o440)
    write_atomically(path, "two")
    assert (path.read_text(), mode(path)) == ("two", 0o440)
