import subprocess
import sys

import pytest

from jaxmem.cli.main import COMMANDS, run


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_lists_its_flags(command, capsys):
    assert run([command, "--help"]) == 0
    assert "\n  --" in capsys.readouterr().out


def test_a_misspelt_command_gets_a_hint_and_no_traceback():
    done = subprocess.run([sys.executable, "-m", "jaxmem", "strta"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr == "jaxmem: error: unknown command 'strta'; did you mean 'strata'?\n"


def test_help_does_not_import_jax():
    script = (
        "import sys; from jaxmem.cli.main import COMMANDS, run\n"
        "for command in COMMANDS: run([command, '--help'])\n"
        "sys.exit('jax' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0
