"""The judge runs on the card where there is one, and otherwise on mock_driver.cpp. nvcc is real in both cases."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.kernel_search.cases import HERE, incumbent, product
from tests.support.card import HAS_A_CARD, skip_without_a_card


@pytest.fixture(scope="session")
def venue(tmp_path_factory):
    """The environment: one cache for all tests, so that each text is compiled once."""
    if not shutil.which("nvcc") and not Path("/usr/local/cuda/bin/nvcc").exists():
        skip_without_a_card("there is no nvcc")
    folder = tmp_path_factory.mktemp("testbed")
    env = {"AUTORESEARCH_CACHE": str(folder / "cache")}
    if HAS_A_CARD:
        return env
    build = ["g++", "-O1", "-shared", "-fPIC", f"-I{HERE.parent.parent}", "-Wl,-soname,libcuda.so.1"]
    subprocess.run([*build, HERE / "mock_driver.cpp", "-o", folder / "libcuda.so.1"], check=True)
    return env | {"LD_LIBRARY_PATH": str(folder)}


@pytest.fixture
def kernels(autoresearch, venue):
    autoresearch.env |= venue
    (autoresearch.cwd / "honest.cu").write_text(product("honest"))
    return lambda *words, **options: autoresearch("kernels", *words, **options)


@pytest.fixture
def check(autoresearch, kernels):
    """Judges a source, and returns its record. The mock cannot run a library, so the incumbent is always a file."""

    def run(task, source, *options):
        (autoresearch.cwd / "kernel.cu").write_text(source)
        if "--against" not in options and "--compile-for" not in options:
            (autoresearch.cwd / "incumbent.cu").write_text(incumbent(task))
            options += ("--against", "incumbent.cu", "--no-tools")
        done = kernels("check", task, "kernel.cu", "--json", *options, status=None)
        assert done.stdout, done.stderr
        record = json.loads(done.stdout)
        assert done.returncode == (record["verdict"] not in ("correct", "compiled"))
        return record

    return run


@pytest.fixture
def libraries_run(autoresearch):
    """For a test in which a CUDA build would make a library the incumbent."""
    if not HAS_A_CARD and b"cublasLtMatmul" in Path(autoresearch.path).read_bytes():
        pytest.skip("the mock driver cannot run a CUDA build's libraries; the CPU build has this test")


@pytest.fixture
def hopper(autoresearch):
    """Skips the test without a card, and on a card of another kind. A backend that does not load fails it."""
    if not HAS_A_CARD or autoresearch.json("hardware", "--backend", "cuda")["capability"] != 90:
        pytest.skip("it needs a Hopper card")


@pytest.fixture
def archive(autoresearch):
    path = autoresearch.cwd / "results/kernels.jsonl"
    return lambda: [json.loads(line) for line in path.read_text().splitlines()]
