"""The date that a project's pins imply, and when a lock leaves it."""

import pytest

from support.locking import lock, versions

pytestmark = [pytest.mark.real, pytest.mark.usefixtures("loopback_mirrors")]


def test_the_date_of_the_pins_moves_on_for_a_framework_that_a_package_brings(gpuimage):
    gpuimage.write("site.toml", "")
    lock(gpuimage, 'pip = ["jax==0.4.30", "tf-keras"]\nas_of = "pins"')
    assert versions(gpuimage)["tensorflow"].startswith("2.18")  # the first with cuDNN 9


def test_the_date_of_the_pins_holds_until_an_update(gpuimage):
    gpuimage.write("site.toml", "")
    recipe = 'pip = ["requests==2.28.1", "tqdm"{}]'
    lock(gpuimage, recipe.format(""))
    assert "as of 2022-07-29" in lock(gpuimage, recipe.format("") + '\nas_of = "pins"')
    lock(gpuimage, recipe.format(', "six==1.17.0"') + '\nas_of = "pins"')
    assert (versions(gpuimage)["tqdm"], versions(gpuimage)["six"]) == ("4.64.0", "1.17.0")
    assert "as of 2025-01-03" in gpuimage("lock", "--update").stderr


def test_a_whole_major_version_dates_the_pins_by_its_first_release(gpuimage):
    gpuimage.write("site.toml", "")
    assert "as of 2023-07-30" in lock(gpuimage, 'pip = ["pydantic==2.*"]\nas_of = "pins"')


@pytest.mark.slow
def test_the_date_of_the_pins_moves_on_to_a_framework_for_the_card(gpuimage):
    gpuimage.write("site.toml", "")
    recipe = 'frameworks = ["tensorflow"]\npip = ["tqdm==4.36.1"]\nas_of = "pins"'
    gpuimage.write("gpuimage.toml", recipe)
    gpuimage("lock", "--gpu", "v100")
    assert versions(gpuimage)["tensorflow-gpu"] == "2.0.0"
    gpuimage("lock", "--update", "--gpu", "a100")
    assert versions(gpuimage)["tensorflow"].startswith("2.4")


def test_a_date_that_is_too_early_for_the_card_is_not_blamed_on_the_driver(gpuimage):
    gpuimage.write("site.toml", "")
    flags = ("--framework", "tensorflow", "--as-of", "2020-08-01", "--gpu", "a100")
    assert "set a later as_of" in gpuimage("lock", *flags, status=1).stderr


@pytest.mark.slow
def test_a_first_day_holds_until_a_card_requires_a_later_one(gpuimage):
    gpuimage.write("site.toml", "")
    recipe = 'frameworks = ["tensorflow"]\npip = ["tqdm"{}]\nas_of = ">=2020-08-01"'
    gpuimage.write("gpuimage.toml", recipe.format(""))
    assert "as of 2020-08-01" in gpuimage("lock", "--gpu", "v100").stderr
    assert (versions(gpuimage)["tensorflow"], versions(gpuimage)["tqdm"]) == ("2.3.0", "4.48.0")
    assert "as of 2021-01-28" in gpuimage("lock", "--gpu", "a100").stderr
    gpuimage.write("gpuimage.toml", recipe.format(', "einops"'))
    gpuimage("lock")
    assert (versions(gpuimage)["tensorflow"], versions(gpuimage)["einops"]) == ("2.4.1", "0.3.0")


def test_a_date_before_any_readable_pandas_takes_the_first(gpuimage):
    gpuimage.write("site.toml", "")
    gpuimage.write("gpuimage.toml", 'python = "3.7"\npip = ["seaborn"]\nas_of = "2019-03-01"')
    gpuimage("lock")
    assert (versions(gpuimage)["seaborn"], versions(gpuimage)["pandas"]) == ("0.9.0", "0.25.0")


def test_a_date_before_any_release_that_is_not_yanked_is_passed(gpuimage):
    gpuimage.write("site.toml", "")
    lock(gpuimage, 'pip = ["python-levenshtein"]\nas_of = "2019-03-10"')
    assert versions(gpuimage)["python-levenshtein"] > "0.12.0"


@pytest.mark.slow
def test_a_first_day_moves_on_if_the_packages_conflict_on_it(gpuimage):
    gpuimage.write("site.toml", "")
    recipe = 'python = "3.7"\nframeworks = ["torch"]\npip = ["torchaudio"]\nas_of = "{}2019-03-10"'
    gpuimage.write("gpuimage.toml", recipe.format(""))
    gpuimage("lock", status=1)
    gpuimage.write("gpuimage.toml", recipe.format(">="))
    assert "as of 2020-03-04 instead" in gpuimage("lock").stderr
    assert versions(gpuimage)["torch"] == "1.4.0"


def test_a_date_does_not_take_the_placeholder_of_ptxas(gpuimage):
    gpuimage.write("site.toml", "")
    gpuimage.write("gpuimage.toml", 'frameworks = ["tensorflow==2.4.2"]\nas_of = "2021-07-05"')
    gpuimage("lock")
    assert versions(gpuimage)["nvidia-cuda-nvcc-cu11"].startswith("11.")
