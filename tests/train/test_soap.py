"""Square states and matrix products, through checkpoints and on several ranks."""

import subprocess

import pytest

from tests.conftest import ROOT
from tests.support.card import BACKENDS
from tests.support.files import read_safetensors
from tests.train.conftest import SMALL, edit

START = ["train", *SMALL, "--steps", 6, "--set", "SCALAR_LR=0", "--deterministic", "--no-record"]


@pytest.fixture
def soap(lab):
    lab("init")
    subprocess.run(["git", "apply", ROOT / "examples/soap.patch"], cwd=lab.cwd, env=lab.env, check=True)
    edit(lab.cwd / "train/model.c", "10 * floor(step / 10)", "2 * floor(step / 2)")
    return lab


@pytest.mark.parametrize("backend", BACKENDS)
def test_resuming_between_refreshes_loses_nothing(soap, backend):
    soap(*START, "--backend", backend, "--save", "straight")
    soap(*START, "--backend", backend, "--save", "half", "--stop-after", 3)
    soap("train", "--backend", backend, "--deterministic", "--no-record", "--resume", "half", "--save", "half")
    assert read_safetensors(soap.cwd / "half")[1] == read_safetensors(soap.cwd / "straight")[1]


def test_two_ranks_learn_as_one_does_and_resume_exactly(soap):
    alone, together = soap.json(*START), soap.json(*START, "--gpus", 2, "--save", "straight")
    assert together["val_bpb"] == pytest.approx(alone["val_bpb"], rel=1e-3)
    soap(*START, "--gpus", 2, "--save", "half", "--stop-after", 3)
    soap("train", "--resume", "half", "--gpus", 2, "--deterministic", "--save", "half", "--no-record")
    assert read_safetensors(soap.cwd / "half")[1] == read_safetensors(soap.cwd / "straight")[1]


@pytest.mark.parametrize("name", ["m", "lefty"])
def test_only_a_square_state_starts_as_the_identity(soap, name):
    edit(soap.cwd / "train/model.c", 'identity = "left', f'identity = "{name}')
    assert f".identity names {name}; list it in .rows_by_rows" in soap(*START, status=1).stderr
