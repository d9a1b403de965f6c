"""`export --recipe`: from the same weights and rows, the train.py takes the steps that we take."""
# ruff: noqa: F811

import functools
import importlib.util
import json
import re
import shutil
import subprocess
import sys

import pytest

from tests.conftest import ROOT
from tests.engine.test_examples import PATCHES
from tests.support.files import read_safetensors
from tests.train.conftest import SMALL, lab, prepared  # noqa: F401

SHAPE = ["--set", "DEPTH=4", "--set", "HEAD_DIM=32", "--set", "TOTAL_BATCH_SIZE=256", "--set", "DEVICE_BATCH_SIZE=4"]
RICH = ["--set=BIGRAM_ROWS=500", "--set=BATCH_GROWTH=4", "--set=WEIGHT_AVERAGE=0.9", "--set=GRADIENT_CLIP=0.1"]
# The first steps are not compared. With projections that start at 0, some of their gradients are only rounding, which
# Adam and Muon blow up.
FIRST, STEPS = 2, 12


@pytest.fixture(scope="module")
def their_folder(tmp_path_factory, prepared):
    folder = tmp_path_factory.mktemp("theirs")
    for split, rows in (("train", 400), ("val", 16)):
        prepared("prepare", "tiny", "--export", folder, "--split", split, "--rows", rows, "--seq", 32)
    shutil.copy(ROOT / "tests/export/their_prepare.py", folder / "prepare.py")
    return folder


@pytest.fixture
def load_recipe(lab, their_folder, torch, monkeypatch):
    """Exports, and imports the result beside the stand-in for prepare.py."""

    def load(*words, **settings):
        lab("export", "--recipe", *words, "--to", "out", "--overwrite")
        for name, value in ({"COMPILE": 0} | settings).items():
            monkeypatch.setenv(name, str(value))
        monkeypatch.setenv("PYTORCH_ALLOC_CONF", "")
        spec = importlib.util.spec_from_file_location("train", lab.cwd / "out/train.py")
        recipe = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, "train", recipe)
        spec.loader.exec_module(recipe)
        return recipe

    monkeypatch.syspath_prepend(their_folder)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    return load


def read_checkpoint(torch, path):
    """Its plan, and its tensors by state (or "") and by their names in a recipe."""
    header, data = read_safetensors(path)
    plan, tensors = json.loads(header.pop("__metadata__")["plan"]), {}
    for name, entry in header.items():
        state, _, parameter = name.rpartition("/")
        values = torch.frombuffer(data[slice(*entry["data_offsets"])], dtype=torch.float32)
        tensors.setdefault(plain(parameter), {})[state] = values
    return plan, tensors


def plain(name):
    return re.sub(r"[\W_]", "", name.removesuffix(".weight")).lower()


def places_in(trainer, torch):
    """For each parameter: its name, and each of the recipe's tensors with the checkpoint's word for it."""
    for stepper in trainer.stacks + trainer.tables:
        for i, weight in enumerate(stepper.weights):
            w = trainer.network.get_parameter(weight.path).detach()
            held = {"latest": w, "": trainer.average[weight.path]} if weight.path in trainer.average else {"": w}
            for state, values in zip(stepper.group.states, stepper.states, strict=True):
                held[state] = values.view(len(stepper.weights), -1)[i]
            yield plain(weight.path), held


def stored(tensors, state):
    return tensors[state] if state in tensors else tensors[state.rstrip("2")]  # a name of Python's has a 2 added


def assert_steps_as_we_do(lab, load_recipe, torch, *words, tolerance=0.02):
    train = ["train", *words, "--seq", 32, "--eval-tokens", 512, "--steps", STEPS, "--no-record"]
    lab(*train, "--save", "early", "--stop-after", FIRST)
    summary = lab.json("train", "--resume", "early", "--save", "late", "--events", "events", "--no-record")
    events = [json.loads(line) for line in (lab.cwd / "events").read_text().splitlines()]
    (plan, early), (_, late) = (read_checkpoint(torch, lab.cwd / name) for name in ("early", "late"))

    recipe = load_recipe("early")
    trainer, tokenizer = recipe.Trainer(), recipe.prepare.Tokenizer()
    starts = {plain(param["name"]): param for param in plan["params"]}
    for name, held in places_in(trainer, torch):
        value, init = starts[name].get("init_value", 0), starts[name].get("init", "constant")
        rms = held[""].square().mean().sqrt() * (3**0.5 if init == "uniform" else 1)
        assert rms == pytest.approx(abs(value), rel=1e-6 if init == "constant" else 4 / held[""].numel() ** 0.5), name

    batches = recipe.Batches(recipe.prepare.make_dataloader(tokenizer, trainer.rows, 32, "train"))
    for step in range(FIRST):
        trainer.step(batches, step / STEPS)
    for stepper in trainer.stacks:
        stepper.states = [state.clone() for state in stepper.states]
    for name, held in places_in(trainer, torch):
        for state, values in held.items():
            values.copy_(stored(early[name], state).view_as(values))
    for stepper in trainer.stacks + trainer.tables:
        if stepper.group.every > 1:
            load_pending(stepper, early, torch)
    losses = [trainer.step(batches, step / STEPS)[0] for step in range(FIRST, STEPS)]

    assert losses == pytest.approx([event["loss"] for event in events if event["event"] == "step"], rel=1e-3)
    assert {name for name, _ in places_in(trainer, torch)} == set(late)
    for name, held in places_in(trainer, torch):
        for state in {"", "latest"} & set(held):
            moved, missed = late[name][state] - early[name][state], late[name][state] - held[state].flatten()
            assert missed.norm() <= tolerance * moved.norm(), f"{state} {name}: {missed.norm() / moved.norm()}"
    assert trainer.score(tokenizer) == pytest.approx(summary["val_bpb"], rel=1e-3)


def load_pending(stepper, tensors, torch):
    saved = [tensors[plain(weight.path)] for weight in stepper.weights]
    if stepper.weights[0].hashed:
        rows = saved[0]["waiting"].nonzero()[:, 0]
        stepper.pending = [(rows, saved[0]["pending"].view(len(saved[0]["waiting"]), -1)[rows])]
    else:
        stepper.pending = torch.stack([each["pending"] for each in saved]).view(-1, *stepper.shape)


def sizes_for(lab, preset):
    lab("init", "probe", "--preset", preset)
    config = (lab.cwd / "probe/train/config.h").read_text()
    sizes = {"ASPECT_RATIO": 24, "WIDTH": 96, "FP8": 0}
    if "TABLE_PERCENT" in config:
        sizes |= {
            "BIGRAM_ROWS": 300,
            "TRIGRAM_ROWS": 500,
            "TABLE_WEIGHTS": 200000,
            "TABLE_PERCENT": 100,
            "NGRAM_TABLES": 1,
        }
    return ["--preset", preset, *SHAPE, *(f"--set={name}={n}" for name, n in sizes.items() if f" {name} " in config)]


def all_rules(lab):
    lab("init", "--preset", "original")
    shutil.copy(ROOT / "tests/export/all_rules.c.txt", lab.cwd / "train/model.c")
    return []


def test_every_kind_of_rule_and_phase_steps_as_we_do(lab, load_recipe, torch):
    assert_steps_as_we_do(lab, load_recipe, torch, *all_rules(lab), tolerance=1e-3)


@pytest.mark.long
@pytest.mark.parametrize("preset", ["original", "tuned", "best", "hyra", "autotrust"])
def test_a_preset_steps_as_we_do(lab, load_recipe, torch, preset):
    assert_steps_as_we_do(lab, load_recipe, torch, *sizes_for(lab, preset))


@pytest.mark.long
def test_the_switches_step_as_we_do(lab, load_recipe, torch):
    assert_steps_as_we_do(lab, load_recipe, torch, *sizes_for(lab, "original"), *RICH)


@pytest.mark.long
@pytest.mark.parametrize("patch", PATCHES, ids=[patch.stem for patch in PATCHES])
def test_an_example_steps_as_we_do(lab, load_recipe, torch, patch):
    lab("init", "--preset", "original")
    subprocess.run(["git", "apply", patch], cwd=lab.cwd, env=lab.env, check=True)
    model = lab.cwd / "train/model.c"
    model.write_text(model.read_text().replace("mask(0.1)", "mask(0)"))  # PyTorch draws other masks
    assert_steps_as_we_do(lab, load_recipe, torch, *SHAPE, "--set", "ASPECT_RATIO=16")


def summary_of(output):
    """It has the keys, the order and the spacing of the original's."""
    lines = output.split("\n---\n")[1].splitlines()
    keys = "val_bpb training_seconds total_seconds peak_vram_mb mfu_percent total_tokens_M num_steps num_params_M depth"
    assert [line[:18] for line in lines] == [f"{key + ':':<18}" for key in keys.split()]
    return {key: float(line[18:]) for key, line in zip(keys.split(), lines, strict=True)}


@pytest.mark.long
@pytest.mark.parametrize("steps", [0, 20], ids=["by-time", "by-steps"])
def test_a_recipe_trains_to_a_summary(lab, load_recipe, capsys, steps):
    words = [*sizes_for(lab, "hyra"), "--seq", 32]
    recipe = load_recipe(*words, "--vocab", 300, STEPS=steps, TABLE_SCALE=0.5)
    recipe.main()
    summary = summary_of(capsys.readouterr().out)
    if steps:
        ours = lab.json("train", *words, "--eval-tokens", 512, "--steps", steps, "--no-record")
        assert summary["num_steps"] == steps and summary["val_bpb"] == pytest.approx(ours["val_bpb"], rel=0.1)
    else:
        assert summary["num_steps"] > 11 and summary["training_seconds"] >= 0.2
    assert recipe.make_network().trigrams.weight.shape == (250, 96)


@pytest.mark.long
@pytest.mark.parametrize("preset", ["best", "autotrust", None], ids=lambda name: name or "phases")
def test_a_compiled_recipe_scores_as_a_plain_one(lab, load_recipe, torch, capsys, monkeypatch, preset):
    # It is traced as for a card. Inductor's C++ for the CPU, in PyTorch 2.9 and 2.10, fails on the heads of `best`.
    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend="aot_eager"))
    torch._dynamo.reset()
    torch._dynamo.utils.counters.clear()
    words = [
        *(sizes_for(lab, preset) + ["--set=SCALAR_LR=0"] if preset else all_rules(lab)),
        "--seq",
        32,
        "--vocab",
        300,
    ]
    scores = []
    for compiles in (0, 1):
        load_recipe(*words, STEPS=6, COMPILE=compiles).main()
        scores.append(summary_of(capsys.readouterr().out)["val_bpb"])
    assert scores[1] == pytest.approx(scores[0], rel=0.01)
    assert not torch._dynamo.utils.counters["graph_break"]


@pytest.mark.long
def test_a_recipe_says_that_prepare_has_other_sizes(lab, load_recipe):
    with pytest.raises(SystemExit, match="rows of 2048 tokens and a vocabulary of 8192, and prepare.py has 32 and 300"):
        load_recipe("--preset", "original").main()


def test_a_train_py_is_replaced_only_when_told(lab, prepared):
    (lab.cwd / "train.py").write_text("mine")
    assert "--overwrite" in lab("export", "--recipe", prepared.model, status=1).stderr
    assert (
        "cannot go with MODEL" in lab("export", "--recipe", prepared.model, "--overwrite", "--seq", 8, status=2).stderr
    )
    assert (lab.cwd / "train.py").read_text() == "mine"
    assert "MAX_SEQ_LEN = 32" in lab("export", "--recipe", prepared.model, "--overwrite").stderr
    compile((lab.cwd / "train.py").read_text(), "train.py", "exec")


@pytest.mark.long
def test_a_tag_gives_the_plan_of_its_winner(lab):
    lab("init")
    lab("run", *SMALL, "--steps", 4, "--max", 1, "--llm", "none", "--judge", "strict", "--set", "UNEMBEDDING_LR=1e-5")
    assert lab.json("try", *SMALL, "--description", "faster")["status"] == "keep"
    saved = lab.json("export", "--recipe", "results/tiny/tags/tiny/best.safetensors", "--to", "saved")
    assert lab.json("export", "--recipe", "--tag", "tiny")["plan_hash"] == saved["plan_hash"]
    assert (lab.cwd / "train.py").read_text() == (lab.cwd / "saved/train.py").read_text()
    assert "other" in lab("export", "--recipe", "--tag", "other", "--overwrite", status=1).stderr
