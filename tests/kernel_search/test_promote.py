"""The store of promoted kernels, and on a card, the trainer's use of it. Whether one is faster is a benchmark's job."""

import hashlib
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.kernel_search.cases import CODE, MODEL, PRODUCT, launch, product, spoil
from tests.support.card import needs_a_card

# A weight gradient, as a card may fuse a layer's other matmuls with a neighbour, and they are then no tasks.
IN_THE_MODEL = "product:512x128x256:tn:f32out:add"
SLOW = CODE + launch("honest_tn_add", "a, b, other, c, M, N, K")


@pytest.fixture
def store(autoresearch, kernels, venue):
    """Writes an entry that was timed against this build's kernels, and returns its folder."""
    root = Path(venue["AUTORESEARCH_CACHE"]) / "promoted"
    chip = kernels("promote").stdout.removeprefix("No kernel is promoted on ").removesuffix(".\n")
    processors = autoresearch.json("hardware", "--backend", "cuda")["sms"] if "LD_LIBRARY_PATH" not in venue else 132

    def write(task, source, cubin=b"machine code", **changes):
        folder = root / chip.replace(" ", "_") / task.replace(":", "_")
        folder.mkdir(parents=True, exist_ok=True)
        entry = {
            "version": 1,
            "processors": processors,
            "task": task,
            "id": "0123456789ab",
            "before_ms": 2,
            "after_ms": 1.5,
            "cubin_sha256": hashlib.sha256(cubin).hexdigest(),
            "source_sha256": hashlib.sha256(source.encode()).hexdigest(),
            "source": source,
        }
        (folder / "entry.json").write_text(json.dumps(entry))
        entry["timed_against"] = re.search(r"now has \((\w+)\)", kernels("promote").stdout)[1]
        (folder / "entry.json").write_text(json.dumps(entry | changes))
        (folder / "kernel.cubin").write_bytes(cubin)
        return folder

    yield write
    shutil.rmtree(root, ignore_errors=True)


def test_an_entry_is_listed_and_can_be_undone(store, kernels):
    store(PRODUCT + ":nt", product("honest"))
    assert "0123456789ab took a step from 2.0000 to 1.5000 ms" in kernels("promote").stdout
    kernels("demote", PRODUCT)
    assert "No kernel is promoted" in kernels("promote").stdout
    assert "no kernel is promoted for" in kernels("demote", PRODUCT, status=1).stderr


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"version": 2}, "version 2"),
        ({"timed_against": "0" * 64}, "other kernels"),
        ({"processors": 7}, "7 SMs"),
        ({"cubin_sha256": "0"}, "have changed"),
        ({"source_sha256": "0"}, "have changed"),
        ({"task": "."}, "names no product"),
    ],
)
def test_a_stale_or_damaged_entry_is_left_out(store, kernels, change, words):
    path = store(PRODUCT + ":nt", product("honest")) / "entry.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    assert words in kernels("promote").stdout.split("left out: ")[1]
    path.write_text('{"vers')
    assert "left out" in kernels("promote").stdout


def test_a_promotion_from_0_1_0_is_left_out_and_judged_again_from_its_own_source(
    store, kernels, archive, libraries_run
):
    path = store(PRODUCT + ":nt", product("honest") + spoil("c", "7 * N + 5", "800")) / "entry.json"
    entry = json.loads(path.read_text()) | {"program": "0.1.0"}
    del entry["timed_against"]
    path.write_text(json.dumps(entry))
    assert "left out: it was timed against other kernels" in kernels("promote").stdout
    assert "has no correct kernel" in kernels("promote", PRODUCT, status=1).stderr
    assert [(a["origin"], a["verdict"], a["source"]) for a in archive()] == [("promote", "wrong", entry["source"])]
    assert json.loads(path.read_text()) == entry


@pytest.mark.parametrize(("name", "sound"), [("honest_tn_add", True), ("clears_before_it_adds", False)])
def test_every_element_is_checked_with_the_sum_in_place_too(kernels, autoresearch, libraries_run, name, sound):
    task = "product:48x40x64:tn:f32out:add"
    (autoresearch.cwd / "kernel.cu").write_text(CODE + launch(name, "a, b, other, c, M, N, K"))
    kernels("check", task, "kernel.cu", "--no-tools")
    said = kernels("promote", task, *MODEL, status=1).stdout
    assert said.startswith(task) and ("not used where other is c" in said and "c[24,0] is" in said) != sound


def test_only_a_product_with_a_correct_kernel_can_be_tried(kernels):
    assert "has no correct kernel" in kernels("promote", PRODUCT, status=1).stderr
    assert "is no product" in kernels("promote", "attention:1x1x64x32", status=1).stderr


def test_the_model_has_the_task_that_is_promoted_below(kernels):
    assert f"\n{IN_THE_MODEL} " in kernels("list", *MODEL).stdout


@needs_a_card
def test_a_slower_or_unused_kernel_is_not_promoted(kernels, autoresearch):
    autoresearch.env["AUTORESEARCH_BACKEND"] = "cuda"
    (autoresearch.cwd / "slow.cu").write_text(SLOW)
    kernels("check", IN_THE_MODEL, "slow.cu", "--no-tools")
    kernels("check", PRODUCT, "honest.cu", "--no-tools")
    slower, unused = kernels("promote", IN_THE_MODEL, PRODUCT, *MODEL, status=1).stdout.splitlines()
    assert "not surely faster" in slower and "did not run it" in unused
    assert "No kernel is promoted" in kernels("promote").stdout


@needs_a_card
def test_a_training_records_its_kernels_and_falls_back_from_a_broken_one(store, autoresearch):
    autoresearch.env["AUTORESEARCH_BACKEND"] = "cuda"
    (autoresearch.cwd / "slow.cu").write_text(SLOW)
    nvcc = shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc"
    subprocess.run([nvcc, "-cubin", "-arch=native", "slow.cu"], cwd=autoresearch.cwd, check=True)
    autoresearch("prepare", "own", "--from", Path(__file__).parents[2] / "base", "--vocab", 512, "--split-long", 128)
    train = ("train", "--dataset", "own", "--steps", 20, "--eval-tokens", 256, "--no-record", "--json", *MODEL)
    own = json.loads(autoresearch(*train).stdout)
    assert "promoted_kernels" not in own

    store(IN_THE_MODEL, SLOW, (autoresearch.cwd / "slow.cubin").read_bytes(), in_place=True)
    promoted = json.loads(autoresearch(*train).stdout)
    assert promoted["promoted_kernels"] == "0123456789ab"
    assert promoted["val_bpb"] == pytest.approx(own["val_bpb"], rel=0.01)

    for changes in ({}, {"cubin_sha256": "0"}):  # the driver refuses the first, and the store the second
        store(IN_THE_MODEL, SLOW, in_place=True, **changes)
        done = autoresearch(*train)
        assert "is left out" in done.stderr and "promoted_kernels" not in json.loads(done.stdout)
