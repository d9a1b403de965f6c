"""Where nvidia-smi shows a card and the backend cannot use one, every GPU test fails."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.files import write_script

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture
def run(autoresearch):
    write_script(autoresearch.home / "nvidia-smi", "echo 'GPU 0: NVIDIA H100 80GB HBM3 (UUID: GPU-0)'")
    env = autoresearch.env | {
        "PATH": f"{autoresearch.home}:{os.environ['PATH']}",
        "CUDA_VISIBLE_DEVICES": "",
    }
    return lambda *words, **more: subprocess.run(
        words, env=env | more, cwd=ROOT, capture_output=True, text=True, check=False
    )


@pytest.mark.parametrize(
    "command", ["backends_test_kernels convert/scalar", "backends_test_tilings", "engine_test_card"]
)
def test_a_c_test_fails(run, autoresearch, command):
    name, *words = command.split()
    program = Path(autoresearch.path).parent / "tests" / name
    done = run(program, *words)
    assert done.returncode == 1 and "this machine has a card, but" in done.stdout
    done = run(program, *words, AUTORESEARCH_TEST_CPU_ONLY="1")
    assert done.returncode == 0 and "skipped" in done.stdout


def test_a_python_test_fails(run, autoresearch, tmp_path):
    # The program's fixture does not pass CUDA_VISIBLE_DEVICES on, so a real card is hidden from it here.
    write_script(tmp_path / "hidden", f'CUDA_VISIBLE_DEVICES= exec {autoresearch.path} "$@"')
    tests = [
        "full_size.py::test_the_trainers_attention_passes_at_full_size",
        "full_size.py::test_one_element_in_a_billion_is_caught",
    ]
    pytest_run = (sys.executable, "-m", "pytest", "-q", "--basetemp", tmp_path / "inner")
    done = run(
        *pytest_run, *(f"tests/kernel_search/test_{test}" for test in tests), AUTORESEARCH_BIN=str(tmp_path / "hidden")
    )
    assert done.returncode == 1 and "1 failed, 1 error" in done.stdout, done.stdout
