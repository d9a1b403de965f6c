"""Rules of the user's own, and cadences, through checkpoints and on several ranks."""

import pytest

from tests.support.card import BACKENDS
from tests.support.files import read_safetensors
from tests.train.conftest import RICH, SMALL, STEADY, edit

FACTORED = """optimiser_rule(m, "head", (OptimiserRule){
    formula("r += mean(g * g); c += column_mean(g * g); t += total(g * g); w -= lr * g * rsqrt(r * c / t + 1e-9)"),
    .lr = 0.05, .per_row = "r", .per_column = "c", .per_tensor = "t"})"""


@pytest.fixture
def own_rules(lab):
    lab("init")
    model = lab.cwd / "train/model.c"
    edit(model, 'adamw(m, "head", adam)', FACTORED)
    edit(model, "matrices.steps = ", "matrices.every = 3, matrices.block_rows = 16, matrices.steps = ")
    edit(model, ".beta2 = NGRAM_BETA2,", ".beta2 = NGRAM_BETA2, .every = 3,")
    return lab


@pytest.mark.parametrize("backend", BACKENDS)
def test_resuming_between_a_cadences_steps_loses_nothing(own_rules, backend):
    lab, common = own_rules, ["train", "--backend", backend, "--deterministic", "--no-record"]
    lab(*common, *SMALL, *RICH, "--steps", 9, "--save", "straight")
    lab(*common, *SMALL, *RICH, "--steps", 9, "--save", "half", "--stop-after", 4)
    header = read_safetensors(lab.cwd / "half")[0]
    assert [header[f"{state}/head"]["shape"] for state in "rct"] == [[300], [32], [1]]
    assert header["moment2/block0.attn.q"]["shape"] == [64] and header["pending/block0.attn.q"]["shape"] == [32, 32]
    lab(*common, "--resume", "half", "--save", "half")
    assert read_safetensors(lab.cwd / "half")[1] == read_safetensors(lab.cwd / "straight")[1]


def test_two_ranks_match_one_and_resume_exactly(own_rules):
    lab, start = own_rules, ["train", *STEADY, *RICH, "--no-record"]
    alone, together = lab.json(*start), lab.json(*start, "--gpus", 2, "--save", "straight")
    assert together["val_bpb"] == pytest.approx(alone["val_bpb"], rel=1e-4)
    lab(*start, "--gpus", 2, "--save", "half", "--stop-after", 4)
    lab("train", "--resume", "half", "--gpus", 2, "--save", "half", "--no-record")
    assert read_safetensors(lab.cwd / "half")[1] == read_safetensors(lab.cwd / "straight")[1]


@pytest.mark.parametrize(
    "old, new, words",
    [
        ("g.head = adamw", "g.head = row_rmsprop", "group head: it is given a beta1; row_rmsprop has no momentum"),
        ("matrices.momentum = ", "matrices.beta2_schedule = ", "group matrices: Muon needs a momentum"),
        (".beta1 = 0.96", ".beta1 = 1", "group skip: its beta1 is 1; keep it from 0 to under 1"),
    ],
)
def test_a_slip_in_a_built_in_optimiser_is_named(lab, old, new, words):
    lab("init")
    edit(lab.cwd / "train/model.c", old, new)
    assert words in lab("train", *SMALL, "--steps", 1, status=1).stderr
