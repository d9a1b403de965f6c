"""The kinds of table and the extra losses, together, in every command that runs a model."""

import subprocess

import pytest

from tests.conftest import ROOT
from tests.train.conftest import SMALL, STEADY, edit


@pytest.fixture
def patched(lab):
    for name in ("two-hashes", "match-distance", "second-head"):
        subprocess.run(["git", "apply", ROOT / f"examples/{name}.patch"], cwd=lab.cwd, env=lab.env, check=True)
    formulas = """Param scale = scalar(m, "logit_scale", (Weights){g.resid, constant(1)});
    head.on_logits = formula("scale * z", scale);
    penalty(m, formula("0.01 * abs(x)", x));
    head_loss(m, x, head);"""
    edit(lab.cwd / "train/model.c", "head_loss(m, x, head);", formulas)
    return lab


def test_a_stopped_run_resumes_exactly_and_its_model_scores_and_samples(patched):
    start = ["train", *SMALL, "--steps", 8, "--deterministic", "--no-record"]
    straight = patched.json(*start)["val_bpb"]
    patched(*start, "--save", "model", "--stop-after", 4)
    resumed = patched.json("train", "--deterministic", "--no-record", "--resume", "model", "--save", "model")
    assert resumed["val_bpb"] == straight == patched.json("eval", "model")["val_bpb"]
    assert patched("sample", "model", "--prompt", "the sea", "--max-tokens", 4).stdout.startswith("the sea")


def test_two_ranks_train_as_one(patched):
    words = ["train", *STEADY, "--set", "DEVICE_BATCH_SIZE=2", "--no-record"]
    assert patched.json(*words, "--gpus", 2)["val_bpb"] == pytest.approx(patched.json(*words)["val_bpb"], rel=1e-4)


def test_under_fp8_a_head_with_a_formula_stays_as_it_is(patched):
    shown = patched("bench", *SMALL[:2], *SMALL[4:], "--set", "FP8=1", "--steps", 2).stdout
    assert "loss formula" in shown and "penalty" in shown and "fp8" in shown and "head fp8" not in shown
