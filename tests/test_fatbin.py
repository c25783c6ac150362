"""Reading GPU targets out of binaries."""

import io
import re
import struct
import subprocess
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuimage.compat import fatbin, survey
from gpuimage.compat.fatbin import Census
from gpuimage.compat.verdict import GpuCode

entries = st.tuples(st.sampled_from(["sm", "ptx"]), st.integers(30, 121), st.binary(max_size=40))
sections = st.lists(st.lists(entries, min_size=1, max_size=4), max_size=4)


def encode(units):
    section = b""
    for unit in units:
        body = b""
        for kind, number, payload in unit:
            head = struct.pack("<HHIQ12xI", 2 if kind == "sm" else 1, 257, 64, len(payload), number)
            body += head.ljust(64, b"\0") + payload
        section += struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body + bytes(8)
    return section


def read(section, size=None):
    return list(fatbin.units(io.BytesIO(section), 0, size or len(section)))


@given(sections)
def test_every_target_is_read(units):
    expected = [{f"{kind} {n // 10}.{n % 10}" for kind, n, _ in unit} for unit in units]
    assert read(encode(units)) == expected


@given(sections, st.data())
def test_a_truncated_section_gives_its_whole_units(units, data):
    section = encode(units)
    cut = data.draw(st.integers(0, len(section)))
    whole = sum(len(encode(units[: n + 1])) - 8 <= cut for n in range(len(units)))
    assert read(section[:cut], len(section)) == read(section)[:whole]


@given(sections.filter(bool), st.data())
def test_damage_gives_only_well_formed_targets(units, data):
    section = bytearray(encode(units))
    for _ in range(3):
        section[data.draw(st.integers(0, len(section) - 1))] = data.draw(st.integers(0, 255))
    for targets in read(bytes(section)):
        assert all(re.fullmatch(r"(sm|ptx) \d{1,2}\.\d[af]?", each) for each in targets)


def test_a_package_is_judged_by_most_units_and_a_cuda_library_by_all():
    census = Census(100, Counter({"sm 8.0": 100, "sm 9.0": 98, "sm 8.9": 2, "ptx 9.0": 90}))
    site = "opt/env/lib/python3.12/site-packages"
    files = ("torch/lib/libtorch_cuda.so", "nvidia/cublas/lib/libcublas.so.12", "mine/_ext.so")
    placeholder = {"opt/env/lib/libcufft.so.11": Census(1, Counter({"sm 5.2": 1}))}
    assert survey.summarise({f"{site}/{name}": census for name in files} | placeholder) == (
        GpuCode("torch", ("8.0", "9.0"), ("9.0",)),
        GpuCode("mine", ("8.0", "9.0"), ("9.0",)),
        GpuCode("cuBLAS", ("8.0", "8.9", "9.0"), ("9.0",)),
    )


@pytest.fixture(scope="module")
def toolkit(conda_programs):
    """cuobjdump, and a real library of NVIDIA's."""
    return conda_programs("cuda-version=12.9", "cuda-cuobjdump", "libnvjpeg").parent


@pytest.mark.real
def test_the_reader_agrees_with_cuobjdump(toolkit):
    library = toolkit / "lib" / "libnvjpeg.so.12"
    expected = Counter()
    for kind, flag in (("sm", "--list-elf"), ("ptx", "--list-ptx")):
        listing = subprocess.check_output([toolkit / "bin/cuobjdump", flag, library], text=True)
        expected.update(f"{kind} {a}.{b}" for a, b in re.findall(r"sm_(\d+)(\d[af]?)\.", listing))
    assert len(expected) > 5
    assert fatbin.read(library).targets == expected


@pytest.mark.real
def test_a_truncated_library_claims_nothing_false(toolkit, tmp_path):
    library = toolkit / "lib" / "libnvjpeg.so.12"
    content, whole = library.read_bytes(), fatbin.read(library)
    for length in (0, 3, 4, 63, 4096, len(content) // 2, len(content) - 100):
        (tmp_path / "cut.so").write_bytes(content[:length])
        assert fatbin.read(tmp_path / "cut.so").targets <= whole.targets


@pytest.mark.real
def test_the_manifest_agrees_with_torchs_own_list(builder, torch_image):
    script = "import torch; print(torch._C._cuda_getArchFlags())"
    listed = builder("run", "--image", torch_image, "--cpu", "python", "-c", script).stdout.split()
    code = builder.json("inspect", torch_image)["code"][0]
    assert (code["name"], ["sm_" + each.replace(".", "") for each in code["sm"]]) == (
        "torch",
        listed,
    )
