"""The record recipes, as presets that bring their own source."""

import struct

import pytest

from tests.conftest import ROOT
from tests.support.card import BACKENDS
from tests.support.files import read_safetensors

TINY = ["--seq", 32, "--eval-tokens", 1024, "--no-record"]
TINY += ["--set=DEPTH=4", "--set=HEAD_DIM=16", "--set=TOTAL_BATCH_SIZE=256"]
RECORD = ["--set=ASPECT_RATIO=24", "--set=BIGRAM_ROWS=3000", "--set=TRIGRAM_ROWS=5000", "--set=TABLE_PERCENT=100"]
BEST = ["--set=WIDTH=96", "--set=TABLE_WEIGHTS=1e6", "--set=TABLE_PERCENT=100", "--set=FP8=0"]
RECIPES = {"autotrust": RECORD, "best": BEST, "hyra": RECORD}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("recipe", RECIPES)
def test_a_recipe_trains_and_its_saved_model_scores_the_same(lab, recipe, backend):
    env = {"AUTORESEARCH_BACKEND": backend}
    train = ["train", "--preset", recipe, *TINY, *RECIPES[recipe]]
    first = lab.json(*train, "--steps", 1, env=env)
    trained = lab.json(*train, "--steps", 30, "--save", "model.safetensors", env=env)
    assert trained["val_bpb"] < 0.95 * first["val_bpb"]
    scored = lab.json("eval", "model.safetensors", env=env)
    assert scored["val_bpb"] == pytest.approx(trained["val_bpb"], abs=1e-4)


def test_the_first_steps_of_best_cannot_turn_its_stream_round(lab):
    lab("train", "--preset", "best", *TINY, *BEST, "--steps", 100, "--stop-after", 4, "--save", "m.safetensors")
    header, data = read_safetensors(lab.cwd / "m.safetensors")
    skips = [struct.unpack_from("<f", data, header[f"block{i}.skip"]["data_offsets"][0])[0] for i in range(4)]
    assert all(0 < abs(skip - 0.05) < 0.05 for skip in skips), skips


def test_init_writes_a_recipe_and_never_half_of_one(lab):
    lab("init", "record", "--preset", "hyra")
    for name in ("config.h", "model.c"):
        assert (lab.cwd / "record/train" / name).read_text() == (ROOT / "train/presets/hyra" / name).read_text()
    (lab.cwd / "record/train/config.h").unlink()
    refused = lab("init", "record", "--preset", "autotrust", status=1)
    assert "model.c exists" in refused.stderr and not (lab.cwd / "record/train/config.h").exists()
    lab("init", "record")
    assert (lab.cwd / "record/train/config.h").read_text() == (ROOT / "train/presets/hyra/config.h").read_text()


def test_best_leaves_its_tables_out_where_the_budget_would_repeat_the_text(lab):
    train = ["train", "--preset", "best", *TINY, *BEST, "--stop-after", 1, "--save", "m.safetensors", "--overwrite"]

    def has_tables(*options):
        said = lab(*train, *options).stdout
        has = b'"trigrams"' in (lab.cwd / "m.safetensors").read_bytes()
        assert ("the n-gram tables are left out" in said) != has
        return has

    assert has_tables("--steps", 10)
    assert not has_tables("--steps", 10**7)
    assert not has_tables("--budget", 10**6)
    assert has_tables("--steps", 10**7, "--set=NGRAM_TABLES=1")


def test_save_below_saves_only_a_model_that_reaches_the_score(lab):
    train = ["train", *TINY, "--steps", 1, "--save", "m.safetensors"]
    score = lab.json(*train, "--save-below", 0.001)["val_bpb"]
    assert not (lab.cwd / "m.safetensors").exists()
    lab(*train, "--save-below", score * 1.001)
    assert lab.json("eval", "m.safetensors")["val_bpb"] == pytest.approx(score, abs=1e-5)


def test_original_keeps_its_meaning_in_a_lab_that_came_from_a_recipe(lab):
    train = ["train", "--preset", "original", *TINY, "--set=ASPECT_RATIO=24", "--steps", 1]
    lab("init")
    plain = lab.json(*train)
    for name in ("config.h", "model.c"):
        (lab.cwd / "train" / name).write_text((ROOT / "train/presets/hyra" / name).read_text() + "// edited\n")
    assert lab.json(*train)["plan_hash"] == plain["plan_hash"]
