"""`add`: the recipe changes by the one package, and in nothing else."""

import pytest

RECIPE = """\
# My project.
python = 3.10  # as on the laptop
PIP = [
    "six",  # for the old loader
    # plots
    "Matplotlib<3",  # see the paper
]
conda = "ffmpeg"

[env]  # of the jobs
MODE = "fast"
"""


def test_comments_and_layout_stay(desk):
    path = desk.write("gpuimage.toml", RECIPE)
    message = desk("add", "matplotlib>=3", "tqdm").err
    changed = RECIPE.replace("Matplotlib<3", "matplotlib>=3").replace("\n]", '\n    "tqdm",\n]')
    assert path.read_text() == changed and "in place of Matplotlib<3" in message
    desk("add", "tqdm")
    assert path.read_text() == changed


def test_a_package_moves_between_lists_and_a_framework_has_its_own(desk):
    desk.write("gpuimage.toml", RECIPE)
    desk("add", "--conda", "six=1.16", "pytorch=2.0")
    desk("add", "torch==2.6")
    recipe = desk.recipe
    assert (recipe.pip, recipe.conda) == (("Matplotlib<3",), ("ffmpeg", "six=1.16"))
    assert (recipe.frameworks, recipe.env) == (("torch==2.6",), {"MODE": "fast"})


def test_a_new_list_goes_where_init_explains_it(desk, monkeypatch):
    desk("init")
    monkeypatch.chdir(desk.write("src/a.py", "").parent)
    desk("add", spec := 'a ; python_version < "3.9"')
    assert desk.recipe.pip == (spec,)
    assert '>=1.5"]\npip = [' in (desk.folder / "gpuimage.toml").read_text()


def test_line_ends_of_windows_stay(desk):
    path = desk.write("gpuimage.toml", '\ufeff# mine\r\npip = ["six"]')
    desk("add", "tqdm")
    assert path.read_bytes() == b'# mine\r\npip = ["six", "tqdm"]\r\n'


@pytest.mark.parametrize(
    "words", [["tqdm", "a b"], ["--conda", "other::a"], ["python==3.9"], ["a\nb"], [""]]
)
def test_a_bad_package_changes_nothing(desk, words):
    path = desk.write("gpuimage.toml", RECIPE)
    assert "hint: " in desk("add", *words, status=1).err
    assert path.read_text() == RECIPE


def test_it_needs_a_sound_recipe(desk):
    assert "gpuimage init" in desk("add", "six", status=1).err
    desk.write("gpuimage.toml", "\npip = [six]")
    assert "line 2" in desk("add", "six", status=1).err
