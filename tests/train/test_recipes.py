"""The record recipes, as presets that bring their own source."""

import pytest

from tests.conftest import ROOT
from tests.support.card import BACKENDS

RECIPES = ["autotrust", "hyra"]
TINY = ["--seq", 32, "--eval-tokens", 1024, "--no-record"]
for setting in ("DEPTH=4", "ASPECT_RATIO=24", "HEAD_DIM=16", "TOTAL_BATCH_SIZE=256"):
    TINY += ["--set", setting]
TABLES = ["--set", "BIGRAM_ROWS=3000", "--set", "TRIGRAM_ROWS=5000", "--set", "TABLE_PERCENT=100"]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("recipe", RECIPES)
def test_a_recipe_trains_and_its_saved_model_scores_the_same(lab, recipe, backend):
    env = {"AUTORESEARCH_BACKEND": backend}
    train = ["train", "--preset", recipe, *TINY, *TABLES]
    first = lab.json(*train, "--steps", 1, env=env)
    trained = lab.json(*train, "--steps", 30, "--save", "model.safetensors", env=env)
    assert trained["val_bpb"] < 0.95 * first["val_bpb"]
    scored = lab.json("eval", "model.safetensors", env=env)
    assert scored["val_bpb"] == pytest.approx(trained["val_bpb"], abs=1e-4)


def test_init_writes_a_recipe_and_never_half_of_one(lab):
    lab("init", "record", "--preset", "hyra")
    for name in ("config.h", "model.c"):
        assert (lab.cwd / "record/train" / name).read_text() == (ROOT / "train/presets/hyra" / name).read_text()
    (lab.cwd / "record/train/config.h").unlink()
    refused = lab("init", "record", "--preset", "autotrust", status=1)
    assert "model.c exists" in refused.stderr and not (lab.cwd / "record/train/config.h").exists()


def test_original_keeps_its_meaning_in_a_lab_that_came_from_a_recipe(lab):
    train = ["train", "--preset", "original", *TINY, "--steps", 1]
    lab("init")
    plain = lab.json(*train)
    for name in ("config.h", "model.c"):
        (lab.cwd / "train" / name).write_text((ROOT / "train/presets/hyra" / name).read_text() + "// edited\n")
    assert lab.json(*train)["plan_hash"] == plain["plan_hash"]
