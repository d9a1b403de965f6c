"""`train --diagnostics`: its figures against checkpoints, and that it leaves the training alone."""

import json
import math

import pytest

from tests.support.card import BACKENDS, needs_a_card
from tests.train.conftest import RICH, SMALL
from tests.train.test_phases import EVERYTHING, PROTOCOL, tensors, write_model

RATE = 0.05
# Plain descent shows the gradient in the weights. All rows of `words` stay alike, so any text has the same activations.
MODEL = """#include "ops.h"
void build(Model *m)
{
    training(m, (Training){.tokens_per_step = 256, .max_rows = 2});
    Group plain = optimiser_rule(m, "plain", (OptimiserRule){formula("w -= lr * g"), .lr = RATE, .every = EVERY});
    Group still = optimiser_rule(m, "still", (OptimiserRule){formula("w -= lr * g"), .lr = 0});
    Weights w = {plain, normal(0.1)};
    Tensor x = embed(m, table(m, "words", 128, (Weights){still, constant(0.5)}));
    for (int i = 0; i < 2; i++) {
        scope(m, "block%d", i);
        x = mlp(m, norm(m, x), (Mlp){.hidden = 24, .up = w, .down = w, .add_to = x});
    }
    scope(m, "");
    head_loss(m, norm(m, x), (HeadLoss){.weights = w});
}
"""


def write_plain_model(lab, rate=RATE, every=1):
    write_model(lab, "")
    (lab.cwd / "train/model.c").write_text(MODEL.replace("RATE", str(rate)).replace("EVERY", str(every)))


def diagnose(lab, *options, status=0):
    """Gives the output, the readings by their steps, and the `diagnostics` events."""
    done = lab("train", "--no-record", "--diagnostics", "--events", "events", *options, status=status)
    events = [json.loads(line) for line in (lab.cwd / "events").read_text().splitlines()]
    readings = [event["reading"] for event in events if event["event"] == "norms"]
    return done.stdout, readings, [event for event in events if event["event"] == "diagnostics"]


def rms(values):
    return math.sqrt(sum(value * value for value in values) / len(values))


def times(matrix, x):
    return [sum(matrix[at + i] * value for i, value in enumerate(x)) for at in range(0, len(matrix), len(x))]


def activations(weights):
    x = weights["words"][:128]
    found = {"embed": rms(x)}
    for name in ("block0.mlp", "block1.mlp"):
        hidden = [max(value / rms(x), 0) ** 2 for value in times(weights[name + ".up"], x)]
        x = [a + b for a, b in zip(x, times(weights[name + ".down"], hidden), strict=True)]
        found[name] = rms(x)
    return found


def activations_of(reading):
    return {node["op"]: node["rms"] for node in reading["activation"]}


def cells(table, label):
    (line,) = (line for line in table.splitlines() if line.startswith(label + " "))
    return [group.split() for group in line.split("|")[1:]]


@pytest.mark.parametrize("gpus", [1, 2])
def test_figures_are_those_of_the_checkpoints(lab, gpus):
    write_plain_model(lab)
    options = [*PROTOCOL, "--steps", 20, "--deterministic", "--gpus", gpus, "--overwrite", "--save", "m"]
    saved = {}
    for steps in (10, 11):
        lab("train", *options, "--stop-after", steps)
        saved[steps] = tensors(lab)
    output, readings, events = diagnose(lab, *options)
    saved[20] = tensors(lab)
    assert [reading["steps"] for reading in readings] == [2, 11, 19, 20]
    middle, end = readings[1], readings[3]
    assert len(middle["weight"]) == 6 and not end["gradient"] and not end["update"]
    for reading in (middle, end):
        weights = saved[reading["steps"]]
        assert reading["weight"] == pytest.approx({name: rms(weights[name]) for name in middle["weight"]}, rel=1e-4)
        assert activations_of(reading) == pytest.approx(activations(weights), rel=1e-4)
    changes = {
        name: [a - b for a, b in zip(saved[11][name], saved[10][name], strict=True)] for name in middle["weight"]
    }
    assert middle["update"].pop("words") == 0
    for name, update in middle["update"].items():
        assert middle["gradient"][name] == pytest.approx(rms(changes[name]) / RATE, rel=1e-3)
        # The head has more than 32,768 values, so its update is that of every seventh run of 128.
        sample = [value for i, value in enumerate(changes[name]) if len(changes[name]) <= 32768 or i // 128 % 7 == 0]
        assert update == pytest.approx(rms(sample), rel=1e-4)

    table = events[-1]["text"]
    assert table in output and output.count("kind of weight") == 1 and len(events) == 4
    for label, names, first in (
        ("*.mlp.up", ["block0.mlp.up", "block1.mlp.up"], 0),
        ("block1", ["block1.mlp.up", "block1.mlp.down"], 1),
    ):
        weight, change = (rms([value for name in names for value in of[name]]) for of in (saved[11], changes))
        shown = [float(group[1]) for group in cells(table, label)[first : first + 3]]
        assert shown == pytest.approx([weight, change / RATE, change / weight], rel=0.05)
    assert float(cells(table, "block1")[0][3]) == pytest.approx(activations(saved[20])["block1.mlp"], rel=0.01)


def test_an_ngram_tables_gradient_is_that_of_the_step_alone(lab):
    write_plain_model(lab)
    model = lab.cwd / "train/model.c"
    pairs = 'ngram_table(m, "pairs", (Ngrams){2, 1000, 128, w, .hashes = 4})'
    model.write_text(model.read_text().replace('table(m, "words", 128, (Weights){still, constant(0.5)})', pairs))
    model.write_text("\n".join(line for line in model.read_text().splitlines() if "still" not in line))
    options = [*PROTOCOL, "--steps", 20, "--deterministic", "--overwrite", "--save", "m"]
    saved = []
    for steps in (18, 19):
        lab("train", *options, "--stop-after", steps)
        saved.append(tensors(lab)["pairs"])
    reading = diagnose(lab, *options)[1][2]
    changes = [a - b for a, b in zip(*saved, strict=True)]
    assert reading["gradient"]["pairs"] == pytest.approx(rms(changes) / RATE, rel=1e-3)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("kind", ["rich", "phases", "fp8"])
def test_the_training_is_the_same_to_the_bit(lab, backend, kind):
    wide = ["--seq=128", "--eval-tokens=256", "--set=DEPTH=1", "--set=HEAD_DIM=128", "--set=TOTAL_BATCH_SIZE=128"]
    options = {
        "rich": [*SMALL, *RICH, "--set=RECOMPUTE=1", "--gpus", 2 if backend == "cpu" else 1],
        "phases": PROTOCOL[:-1],
        "fp8": [*wide, "--set=ASPECT_RATIO=128", "--set=FP8=1", "--set=RECOMPUTE=1"],
    }[kind]
    if kind == "phases":
        write_model(lab, EVERYTHING)
    options = [*options, "--backend", backend, "--steps", 4 if kind == "fp8" else 20, "--deterministic"]
    plain = lab.json("train", *options, "--no-record", "--save", "plain")
    output, readings, _ = diagnose(lab, *options, "--save", "m", "--json")
    assert json.loads(output)["val_bpb_exact"] == plain["val_bpb_exact"]
    assert tensors(lab) == tensors(lab, "plain")
    assert all(value > 0 for reading in readings for value in activations_of(reading).values())
    assert all(reading["activation"] for reading in readings)
    if kind == "phases":
        assert [("head" in r["weight"], "pairs" in r["weight"]) for r in readings[:3]] == [(0, 1), (1, 0), (1, 1)]


def test_a_divergence_shows_the_steps_before_it(lab):
    write_plain_model(lab, rate=30)
    output, readings, events = diagnose(lab, *PROTOCOL, "--steps", 1000, status=1)
    assert "The training diverged" in events[-1]["text"] and events[-1]["text"] in output
    assert readings[-1]["steps"] - readings[-2]["steps"] <= 1
    assert readings[-2]["weight"]["head"] > 0.2 and readings[0]["gradient"]["head"] > 0


def test_a_divergence_shows_one_broken_reading_at_most(lab):
    _, readings, _ = diagnose(lab, *SMALL, "--steps=200", "--set=MATRIX_LR=1e4", "--set=WEIGHT_DECAY=1", status=1)
    assert [None in reading["weight"].values() for reading in readings] == [False, False, False, True]


def test_a_group_with_a_cadence_is_read_when_it_steps(lab):
    write_plain_model(lab, every=4)
    _, readings, _ = diagnose(lab, *PROTOCOL, "--steps", 20)
    assert [reading["steps"] for reading in readings] == [4, 12, 20, 20]
    assert all(reading["update"]["head"] > 0 for reading in readings[:3])


def test_a_short_budget_has_fewer_readings(lab):
    _, readings, events = diagnose(lab, *SMALL, "--budget", 0.3)
    assert events[-1]["readings"] == 0 and "room for 0 of 3" in events[-1]["text"]
    assert len(readings) == 1 and readings[0]["activation"]


def test_the_table_does_not_grow_with_the_depth(lab):
    options = ["--seq=32", "--eval-tokens=32", "--set=TOTAL_BATCH_SIZE=32", "--set=HEAD_DIM=16", "--steps=3"]
    _, readings, events = diagnose(lab, *options, "--set=DEPTH=48", "--set=ASPECT_RATIO=1")
    lines = events[-1]["text"].splitlines()
    assert len(lines) <= 35 and lines[-1].split()[0].endswith("..block47")
    assert "block47.mlp.up" in readings[0]["update"]


@needs_a_card
def test_the_card_reads_what_the_cpu_does(lab):
    write_plain_model(lab, rate=RATE / 25)  # so that the two trainings stay together
    cpu, card = (diagnose(lab, *PROTOCOL, "--steps", 20, "--backend", backend)[1] for backend in ("cpu", "cuda"))
    for ours, theirs in zip(cpu, card, strict=True):
        assert activations_of(theirs) == pytest.approx(activations_of(ours), rel=0.03)
        for key in ("weight", "gradient", "update"):
            assert theirs[key] == pytest.approx(ours[key], rel=0.05)
