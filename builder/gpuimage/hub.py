"""Models from the Hugging Face hub, through its own client, which also finds the user's token."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from gpuimage import files, sources
from gpuimage.errors import Failure
from gpuimage.sources import NETWORK_HINT, Sources
from gpuimage.spec.lock import Model


def pin(reference: str, earlier: Sequence[Model], origin: Sources) -> Model:
    """`OWNER/NAME[@REVISION]` at the commit that it stands for now, or did when it was locked."""
    if not (match := re.fullmatch(r"(\w[\w.-]*(?:/\w[\w.-]*)?)(?:@(\w[\w./-]*))?", reference)):
        raise Failure(f"'{reference}' is not a model", "write OWNER/NAME or OWNER/NAME@REVISION")
    name, revision = match[1], match[2] or "main"
    for model in earlier:
        if (model.name, model.revision) == (name, revision):
            return model
    with _client(name, origin):
        from huggingface_hub import HfApi

        info = HfApi(origin.mirrors.get("huggingface")).model_info(name, revision=revision)
    return Model(name, revision, str(info.sha))


def fetch(model: Model, cache: Path, frameworks: Sequence[str], origin: Sources) -> None:
    """Put a model in a hub cache, where it is found by its name alone."""
    endpoint = origin.mirrors.get("huggingface")
    with _client(model.name, origin):
        from huggingface_hub import HfApi, snapshot_download

        listed = HfApi(endpoint).model_info(model.name, revision=model.commit).siblings or []
        unused = _other_formats([file.rfilename for file in listed], frameworks)
        snapshot = snapshot_download(
            model.name,
            revision=model.commit,
            cache_dir=cache,
            endpoint=endpoint,
            ignore_patterns=unused,
        )
    for name in {"main", model.revision}:
        files.write_text(Path(snapshot).parent.parent / "refs" / name, model.commit)
    files.remove_tree(cache / ".locks")


def _other_formats(names: Sequence[str], frameworks: Sequence[str]) -> list[str]:
    """Repositories hold the same weights several times over. An image needs its frameworks' own."""
    if not any(name.endswith(".safetensors") for name in names):
        return []
    unused = [
        "*.ot",
        "*.onnx",
        "*.onnx_data",
        "*.tflite",
        "coreml/*",
        "openvino/*",
        "pytorch_model*.bin*",
    ]
    return (
        unused
        + ["*.h5"] * ("tensorflow" not in frameworks)
        + ["*.msgpack"] * ("jax" not in frameworks)
    )


@contextmanager
def _client(name: str, origin: Sources) -> Iterator[None]:
    origin.require_network(f"the model {name} is not in the cache")
    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    if origin.ca_bundle:
        os.environ["SSL_CERT_FILE"] = os.environ["REQUESTS_CA_BUNDLE"] = origin.ca_bundle
    try:
        yield
    except Exception as error:  # its errors derive from whichever HTTP library it has
        if getattr(error, "errno", None):
            raise
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403, 404):
            raise Failure(
                f"the hub has no model {name} at that revision, or keeps it from you ({status})",
                "check its name; for a private or gated one, set HF_TOKEN",
            ) from None
        raise Failure(f"fetching {name} failed: {sources.redact(error)}", NETWORK_HINT) from None
