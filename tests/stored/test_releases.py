"""What each release stored opens whole, and work goes on from it. make_sample.sh wrote the archives."""

import json
import subprocess
from itertools import takewhile
from pathlib import Path

import pytest

from tests.support.files import read_safetensors

NIGHT = ["--dataset", "old", "--seq", 16, "--eval-tokens", 512, "--steps", 6, "--llm", "none", "--judge", "strict"]
SHAPE = ["--set", "DEPTH=1", "--set", "ASPECT_RATIO=16", "--set", "HEAD_DIM=16"]


@pytest.fixture(params=sorted(Path(__file__).parent.glob("*.tar.gz")), ids=lambda path: path.name)
def old(autoresearch, request):
    subprocess.run(["tar", "-xf", request.param, "--no-same-owner"], cwd=autoresearch.home, check=True)
    autoresearch.said = lambda name: json.loads((autoresearch.home / f"{name}.json").read_text())
    return autoresearch


def git(old, *words):
    return subprocess.run(["git", *words], cwd=old.cwd, env=old.env, check=True, capture_output=True, text=True).stdout


def test_the_dataset_is_the_same(old):
    now, then = old.json("prepare", "old"), old.said("dataset")
    assert [now[key] for key in ("hash", "vocab", "splits")] == [then[key] for key in ("hash", "vocab", "splits")]


def test_a_checkpoint_says_what_it_said(old):
    options = ["--prompt", "the sea", "--temperature", 0, "--max-tokens", 12]
    assert old.json("sample", "whole.safetensors", *options) == old.said("sample")
    resumed = old.json("train", "--resume", "whole.safetensors", "--save", "again", "--no-record")
    assert resumed["val_bpb"] == old.json("eval", "whole.safetensors")["val_bpb"]
    assert read_safetensors(old.cwd / "again")[1] == read_safetensors(old.cwd / "whole.safetensors")[1]


def test_a_stopped_training_goes_on(old):
    before = old.json("eval", "half.safetensors")["val_bpb"]
    after = old.json("train", "--resume", "half.safetensors", "--save", "half.safetensors")
    assert after["num_steps"] == 6 and after["val_bpb"] < before


def test_a_stored_plan_is_what_its_source_makes_today(old):
    """Plans are migrated when read, so their hashes are no longer the journal's."""
    journal = [json.loads(line) for line in (old.cwd / "results/old/journal.jsonl").read_text().splitlines()]
    manual = next(record for record in journal if record["kind"] == "experiment")
    assert manual["plan_hash"] == old.said("whole")["plan_hash"]
    today = old.json("train", *NIGHT[:8], "--rev", manual["commit"], "--no-record")
    assert today["plan_hash"] == old.json("train", "--resume", "whole.safetensors", "--no-record")["plan_hash"]


def test_the_night_is_read_whole_and_goes_on(old):
    then, now = old.said("status"), old.json("status")
    for key in ("experiments", "skipped_lines", "best_experiment", "best_val_bpb", "baseline_val_bpb", "kept"):
        assert now[key] == then[key]
    old("report")
    table, journal = old.cwd / "results/old/results.tsv", old.cwd / "results/old/journal.jsonl"
    rows, lines, refs = table.read_text(), journal.read_text(), git(old, "for-each-ref", "refs/autoresearch/*/exp*")
    winner = git(old, "rev-parse", "autoresearch/old").strip()

    old("run", *NIGHT, *SHAPE, "--set", "UNEMBEDDING_LR=0.001", "--max", 7, "--final-seeds", 0)

    assert table.read_text().startswith(rows) and journal.read_text().startswith(lines)
    assert [row.split("\t")[0] for row in table.read_text().splitlines()[1:]] == [f"exp{n}" for n in range(8)]
    assert set(refs.splitlines()) < set(git(old, "for-each-ref").splitlines())
    git(old, "merge-base", "--is-ancestor", winner, "autoresearch/old")
    # Scores of the release do not compare with ours, so the best is measured before anything is judged against it.
    added = [json.loads(line) for line in journal.read_text()[len(lines) :].splitlines()]
    before_any_verdict = takewhile(lambda record: record["kind"] != "verdict", added)
    assert then["best_experiment"] in [f"exp{r['exp']}" for r in before_any_verdict if r["kind"] == "training"]
