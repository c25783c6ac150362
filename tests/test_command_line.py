"""What holds for every command."""

import subprocess
import sys

import pytest

from gpuimage.cli import COMMANDS, main


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("asking", ["{} --help", "help {}"])
def test_every_command_has_help(command, asking, capsys):
    with pytest.raises(SystemExit) as ending:
        main(asking.format(command).split())
    assert ending.value.code == 0
    assert capsys.readouterr().out.startswith(f"usage: gpuimage {command}")


@pytest.mark.parametrize("words", [[], ["biuld"], ["build", "--nonsense"], ["run"]])
def test_wrong_usage_has_status_2(gpuimage, words):
    result = gpuimage(*words, status=2)
    assert result.stderr
    assert not result.stdout


def test_run_imports_only_the_standard_library():
    script = (
        "import sys; before = set(sys.modules); import gpuimage.cli.run, gpuimage.spec.lock;"
        "print(*{name.partition('.')[0] for name in set(sys.modules) - before})"
    )
    imported = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert imported - sys.stdlib_module_names == {"gpuimage"}
