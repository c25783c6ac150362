"""Which of the user's files a lock and a build cover."""

import pytest

from gpuimage.spec import local, mentions


@pytest.fixture
def write(tmp_path):
    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return tmp_path

    return write


@pytest.mark.parametrize(
    "script", ['read("requirements/gpu.txt")', 'read(Path("requirements", f"{kind}.txt"))']
)
def test_a_project_is_declared_by_the_lists_that_it_reads(write, script):
    lists = {"requirements/gpu.txt": "-r base.txt", "requirements/base.txt": "six"}
    others = {"LICENSE.txt": "", "requirements-dev.txt": ""}
    root = write({"setup.py": f"{script}; read('LICENSE.txt')", **lists, **others})
    assert local.declaring_files(root) == sorted(["setup.py", *lists])


def test_a_command_names_files_through_its_scripts(write):
    named = {"bin/warm.sh": "python -m lab.get bin/warm.sh", "lab/get.py": "load('./models.yaml')"}
    root = write({**named, "models.yaml": "all.json", "all.json": " " * 2_000_000, "train.py": ""})
    assert mentions.named_files(root, "bash bin/warm.sh") == [*named, "models.yaml"]


def test_a_local_package_takes_linked_code_but_no_linked_data(write):
    root = write({"lab/setup.py": "", "common/util.py": "", "scans/1.png": ""})
    for link, target in {"lab/common": "common", "lab/data": "scans", "common/up": "lab"}.items():
        (root / link).symlink_to(root / target)
    assert list(local.source_files(root / "lab")) == ["setup.py", "common/util.py"]
