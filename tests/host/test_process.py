import pytest

from gpuimage.host import process


def test_a_failure_is_quoted_without_its_colours():
    script = r"printf '\033[31mFATAL:\033[0m no such user\n' >&2; exit 255"
    with pytest.raises(process.ProgramFailed) as caught:
        process.run(["sh", "-c", script], "starting")
    assert caught.value.message == "starting failed:\n  FATAL: no such user"
