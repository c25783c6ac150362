"""Models, files and warm-ups, fetched on the login node and used with the network cut off."""

import hashlib

import pytest

from gpuimage.spec import lock as locks
from gpuimage.spec import recipe_files
from support.cli import NO_NETWORK

pytestmark = pytest.mark.real
MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def offline(gpuimage, code, status=0):
    return gpuimage(
        "run",
        "--cpu",
        "python",
        "-c",
        code,
        before=NO_NETWORK,
        status=status,
        traceback=status != 0,
    )


def test_a_model_loads_by_its_name_and_a_missing_one_fails_with_advice(equipped, project):
    project(f'pip = ["tokenizers==0.21.4", "safetensors", "numpy"]\nmodels = ["{MODEL}"]')
    equipped("build")
    (model,) = locks.load(equipped.directory / "gpuimage.lock").models
    assert (model.name, len(model.commit)) == (MODEL, 40)
    code = f"""
import huggingface_hub, safetensors.numpy, tokenizers
path = huggingface_hub.hf_hub_download({MODEL!r}, "model.safetensors")
weights = safetensors.numpy.load_file(path)
word = tokenizers.Tokenizer.from_pretrained({MODEL!r}).token_to_id("cluster")
print(weights["embeddings.word_embeddings.weight"][word].shape)
"""
    assert offline(equipped, code).stdout == "(384,)\n"
    missing = "import huggingface_hub as hub; hub.hf_hub_download('some/other', 'config.json')"
    assert "List it under `models`" in offline(equipped, missing, status=1).stderr


@pytest.mark.slow
def test_transformers_runs_the_model(equipped):
    shipped = recipe_files.shipped()["torch-cuda10.2"]
    equipped.write("gpuimage.lock", locks.path_for(shipped).read_text())
    more = f'pip = ["transformers==4.36.2"]\nmodels = ["{MODEL}"]\n'
    equipped.write("gpuimage.toml", shipped.read_text() + more)
    equipped("build")
    code = f"""
from transformers import AutoModel, AutoTokenizer
tokenize = AutoTokenizer.from_pretrained({MODEL!r})
words = tokenize(["cat", "kitten", "invoice"], return_tensors="pt", padding=True)
cat, kitten, invoice = AutoModel.from_pretrained({MODEL!r})(**words).last_hidden_state[:, 0]
print(bool(cat @ kitten > cat @ invoice))
"""
    assert offline(equipped, code).stdout == "True\n"


def test_the_image_contains_files_and_warm_up_caches_but_no_token(equipped, project, server):
    server.files = {"/weights": b"weights", "/words": b"words"}
    equipped.write(
        "warm.py",
        f"""
import os, pathlib, urllib.request
cache = pathlib.Path.home() / ".cache"
(cache / "huggingface").mkdir(), (cache / "corpus").mkdir()
(cache / "huggingface/token").write_text(os.environ["HF_TOKEN"])
urllib.request.urlretrieve("{server.url}/words", cache / "corpus/words")
""",
    )
    sha256 = hashlib.sha256(b"weights").hexdigest()
    file = f'{{ url = "{server.url}/weights", sha256 = "{sha256}", path = "torch/hub/w.pth" }}'
    project(f'pip = ["six"]\nfiles = [{file}]\nwarmup = "python warm.py"')
    equipped("build", env={"HF_TOKEN": "hf_secret"})
    script = """cat "$TORCH_HOME/hub/w.pth" "$XDG_CACHE_HOME/corpus/words"
        touch "$XDG_CACHE_HOME/new"; ! grep -r hf_secret /opt/cache /.gpuimage /.singularity.d"""
    assert equipped("run", "--cpu", "sh", "-ec", script, before=NO_NETWORK).stdout == "weightswords"


def test_a_failing_warm_up_shows_its_output(equipped, project):
    project('pip = ["six"]\nwarmup = "echo no such corpus; false"')
    assert "the warm-up failed:\n  no such corpus" in equipped("build", status=1).stderr


def test_a_warm_up_runs_again_when_its_script_changes(equipped, project):
    project('warmup = "bash warm.sh"')
    equipped.write("warm.sh", "python fetch.py > ~/.cache/word")
    show = ("run", "--cpu", "sh", "-c", 'cat "$XDG_CACHE_HOME/word"')
    equipped.write("fetch.py", "print('old')")
    equipped("build")
    equipped.write("fetch.py", "print('new')")
    assert "fetch.py has changed since it went into project" in equipped(*show).stderr
    equipped("build")
    assert equipped(*show).stdout == "new\n"


def test_a_warm_up_cannot_leave_the_token_in_the_image(equipped, project):
    project('warmup = "env > ~/.cache/debug.log"')
    refused = equipped("build", env={"HF_TOKEN": "hf_secret"}, status=1).stderr
    assert "wrote HF_TOKEN to ~/.cache/debug.log" in refused
    assert "hf_secret" not in refused
