"""The switches of config.h train as they stand."""

import pytest

from tests.train.conftest import SMALL

TRAIN = ["train", *SMALL, "--steps", 12, "--no-record"]


@pytest.fixture(scope="module")
def baseline(prepared_lab):
    """The unchanged model's summary, and its score after one step at a rate of 0."""
    untrained = prepared_lab.json("train", *SMALL, "--steps", 1, "--set", "WARMUP_RATIO=0.1", "--no-record")
    return prepared_lab.json(*TRAIN) | {"untrained_bpb": untrained["val_bpb"]}


def assert_trains_differently(summary, baseline):
    assert summary["plan_hash"] != baseline["plan_hash"] and summary["val_bpb"] != baseline["val_bpb"]
    assert summary["val_bpb"] < (baseline["untrained_bpb"] + baseline["val_bpb"]) / 2


# test_equations.py has the other switches.
@pytest.mark.parametrize("setting", ["GRADIENT_CLIP=0.3", "BATCH_GROWTH=2", "WEIGHT_AVERAGE=0.5", "MUON_STEPS=4"])
def test_an_optimiser_switch_takes_effect(lab, baseline, setting):
    assert_trains_differently(lab.json(*TRAIN, "--set", setting), baseline)


def test_recomputation_gives_the_same_score(lab, baseline):
    summary = lab.json(*TRAIN, "--set", "RECOMPUTE=1")
    assert summary["plan_hash"] != baseline["plan_hash"] and summary["val_bpb"] == baseline["val_bpb"]


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("MLP_ACTIVATION=geglu", 'MLP_ACTIVATION is "geglu"; use relu2, gelu or swiglu'),
        ("BIGRAM_ROWS=-1", "block1.bigrams: rows is -1; use a whole number from 1 to"),
        ("ROPE_FRACTION=1.5", "block0.attn: rope_channels is 24; use an even number up to head_dim, 16"),
        ("WEIGHT_AVERAGE=1.0", "its average is 1 at 0.5; use 0 to 0.99999"),
        ("SHORT_WINDOW_DIVISOR=0", "SHORT_WINDOW_DIVISOR is 0"),
    ],
)
def test_a_bad_switch_is_named(lab, setting, words):
    assert words in lab(*TRAIN, "--set", setting, status=1).stderr
