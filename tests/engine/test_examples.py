"""Each patch in examples/ is short, applies to a new lab, and trains."""

import functools
import re
import subprocess

import pytest

from tests.conftest import ROOT
from tests.support.card import BACKENDS

PATCHES = sorted((ROOT / "examples").glob("*.patch"))
TINY = ["--preset", "original", "--seq", 32, "--eval-tokens", 1024, "--no-record"]
for setting in ("DEPTH=4", "ASPECT_RATIO=16", "HEAD_DIM=16", "TOTAL_BATCH_SIZE=256"):
    TINY += ["--set", setting]
TRAIN = ["train", *TINY, "--steps", 12]


@pytest.fixture(scope="module")
def unpatched(prepared_lab):
    """For a backend: the summary of the model as it comes, and its score after one step at a rate of 0."""

    @functools.cache
    def summary(backend):
        env = {"AUTORESEARCH_BACKEND": backend}
        untrained = prepared_lab.json("train", *TINY, "--steps", 1, "--set", "WARMUP_RATIO=0.1", env=env)
        return prepared_lab.json(*TRAIN, env=env) | {"untrained_bpb": untrained["val_bpb"]}

    return summary


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("patch", PATCHES, ids=[patch.stem for patch in PATCHES])
def test_an_example_trains(lab, unpatched, patch, backend):
    lines = patch.read_text().splitlines()
    assert [line[:2] for line in lines[:3]] == ["# ", "# ", "--"], "it opens with what it is, and its source"
    assert sum(line.startswith(("+", "-")) for line in lines[4:]) <= 25
    subprocess.run(["git", "apply", patch], cwd=lab.cwd, env=lab.env, check=True)

    summary, plain = lab.json(*TRAIN, env={"AUTORESEARCH_BACKEND": backend}), unpatched(backend)
    assert summary["plan_hash"] != plain["plan_hash"] and summary["val_bpb"] != plain["val_bpb"]
    # It makes at least half the progress of the unpatched model.
    assert summary["val_bpb"] < (plain["untrained_bpb"] + plain["val_bpb"]) / 2 < plain["untrained_bpb"]


def test_the_index_lists_every_example():
    listed = re.findall(r"^\| \[.*?\]\((.*?)\)", (ROOT / "examples/README.md").read_text(), re.M)
    assert listed == [patch.name for patch in PATCHES]
