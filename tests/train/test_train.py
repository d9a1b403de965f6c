"""init, train and bench, as a user runs them."""

import json
import math
import os
import pty
import re
import shutil
import subprocess

import pytest

from tests.support.files import read_safetensors, write_safetensors
from tests.train.conftest import SMALL, STEADY, edit

STEP = re.compile(
    r"step (\d{5}) \(\d+\.\d%\) \| loss: \d+\.\d{6} \| lrm: (\d\.\d\d) \| dt: \d+ms \| tok/sec: \d{1,3}(,\d{3})* \| "
    r"mfu: nan% \| epoch: 1 \| remaining: \d+s"
)
SUMMARY = re.compile(
    r"\n---\nval_bpb:          \d\.\d{6}\ntraining_seconds: \d+\.\d\ntotal_seconds:    \d+\.\d\n"
    r"peak_vram_mb:     \d+\.\d\nmfu_percent:      nan\ntotal_tokens_M:   0\.0\nnum_steps:        8\n"
    r"num_params_M:     0\.1\ndepth:            2\nbackend:          cpu\nchip:             \S.*\n"
)


def rows(lab):
    header, *lines = (line.split("\t") for line in (lab.cwd / "results/tiny/results.tsv").read_text().splitlines())
    return [dict(zip(header, line, strict=True)) for line in lines]


def git(lab, *words):
    return subprocess.run(["git", *words], cwd=lab.cwd, env=lab.env, check=True, capture_output=True, text=True).stdout


def test_output_has_the_published_form_and_a_row_is_recorded(lab):
    out = lab("train", *SMALL, "--steps", 8, "--description", "by hand").stdout
    steps = [STEP.fullmatch(line) for line in out.splitlines() if line.startswith("step")]
    assert [int(step[1]) for step in steps] == list(range(8))
    assert [step[2] for step in steps] == ["1.00"] * 5 + ["0.75", "0.50", "0.25"]
    assert SUMMARY.search(out)
    (row,) = rows(lab)
    assert (row["exp"], row["description"], row["steps"]) == ("exp0", "by hand", "8")
    assert f"val_bpb:          {row['val_bpb']}\n" in out


def test_the_clock_counts_every_step_and_ends_the_run(lab):
    summary = lab.json("train", *SMALL, "--budget", 0.1, "--events", "events", "--no-record", "--profile")
    events = [json.loads(line) for line in (lab.cwd / "events").read_text().splitlines()]
    assert events[0]["version"] == 1 and events[-1]["summary"] == summary and "mlp" in events[-2]["text"]
    assert [event["phase"] for event in events if "phase" in event] == ["compile", "setup", "train", "eval"]
    steps = [event for event in events if event["event"] == "step"]
    # A step runs if, at the mean pace so far, it will end in time.
    forecasts = [step["training_seconds"] * (1 + 1 / (step["step"] + 1)) for step in steps]
    assert all(forecast <= 0.1 for forecast in forecasts[:-1]) and forecasts[-1] > 0.1
    assert sum(step["dt"] for step in steps) == pytest.approx(summary["training_seconds"], abs=1e-3)
    for before, step in zip(steps, steps[1:], strict=False):
        assert step["progress"] == pytest.approx(before["training_seconds"] / 0.1)
    assert summary["num_steps"] == len(steps) and not (lab.cwd / "results").exists()


def test_the_seed_changes_the_score_and_the_micro_batch_does_not(lab):
    def score(*options):
        return lab.json("train", *STEADY, "--no-record", *options)["val_bpb"]

    usual = pytest.approx(score(), rel=1e-5)
    assert score("--set", "DEVICE_BATCH_SIZE=1") == usual
    assert score("--seed", 7) != usual


def test_a_growing_batch_is_counted_in_tokens(lab):
    summary = lab.json("train", *SMALL, "--steps", 5, "--set", "BATCH_GROWTH=4", "--no-record")
    # 1 + 3 p, rounded, at p = 0, 0.2, 0.4, 0.6 and 0.8
    assert round(summary["total_tokens_M"] * 1e6) == 256 * (1 + 2 + 2 + 3 + 3)


def test_bits_per_byte_of_a_model_that_knows_nothing(lab, prepared):
    """With a zero head every target costs ln(vocabulary), so the score follows from the rows alone."""
    np = pytest.importorskip("numpy")
    header, data = read_safetensors(prepared.model)
    start, end = header["head"]["data_offsets"]
    data[start:end] = bytes(end - start)
    lab("prepare", "tiny", "--export", "out", "--split", "val", "--rows", 11, "--seq", 32)
    targets = np.load(lab.cwd / "out/val.npy")[:, 1:]
    score = lab.json("eval", write_safetensors(lab.cwd / "blank", header, data), "--eval-tokens", 11 * 32 - 5)
    for key, table in (("val_bpb", "token_bytes"), ("val_bpb_exact", "token_bytes_exact")):
        sizes = np.load(lab.cwd / f"out/{table}.npy")
        scored = (sizes[targets] > 0).sum()
        assert score["scored_tokens"] == scored < targets.size
        assert score[key] == pytest.approx(scored * math.log2(len(sizes)) / sizes[targets].sum(), rel=1e-6)
    assert prepared.summary["val_bpb"] < 0.75 * score["val_bpb"]


def test_own_text_is_scored_once_by_its_true_bytes(lab, prepared):
    np = pytest.importorskip("numpy")
    val = lab.json("prepare", "tiny", "--export", "out", "--split", "val", "--rows", 500, "--seq", 32)["splits"]["val"]
    targets = np.load(lab.cwd / "out/val.npy")[:, 1:]
    assert targets.shape == (500, 32) and np.load(lab.cwd / "out/token_bytes.npy")[targets].sum() == val["bytes"]
    score = lab.json("eval", prepared.model, "--eval-tokens", 10**9)
    assert score["scored_tokens"] == val["tokens"] - val["documents"] and score["val_bpb"] == score["val_bpb_exact"]


def test_what_is_said_of_passes_is_true(lab):
    tokens = lab.json("prepare", "tiny")["splits"]["train"]["tokens"]
    assert "Note:" not in lab("train", *SMALL, "--steps", int(0.9 * tokens / 256), "--no-record").stdout
    # The forecast goes by the first rows, each of which may use up one token more than later ones.
    out = lab("train", *SMALL[2:], "--seq", 128, "--steps", round(1.5 * tokens / 256), "--no-record").stdout
    assert "about 1.5 passes" in out and "reached pass 2 over its text (1.5" in out


def test_a_subfolder_trains_the_labs_source(lab):
    lab("init")
    edit(lab.cwd / "train/config.h", "DEPTH AUTO", "DEPTH 3")
    summary = lab.json("train", "--seq", 32, "--steps", 1, "--eval-tokens", 32, cwd=lab.cwd / "train")
    assert summary["depth"] == 3 and len(rows(lab)) == 1 and not (lab.cwd / "train/results").exists()


def test_no_other_file_is_replaced_by_events_or_rows(lab):
    (lab.cwd / "val.npy").write_text("mine")
    assert "holds something else" in lab("train", *SMALL, "--events", "val.npy", status=1).stderr
    export = ["prepare", "tiny", "--export", ".", "--rows", 2, "--seq", 32]
    assert "--replace" in lab(*export, status=1).stderr
    assert {path.name: path.read_text() for path in lab.cwd.iterdir()} == {"val.npy": "mine"}
    lab(*export, "--replace")
    lab(*export)


def test_divergence_prints_fail_and_is_recorded_as_a_crash(lab):
    done = lab("train", *SMALL, "--steps", 30, "--set", "SOFTCAP=0", "--set", "UNEMBEDDING_LR=500", status=1)
    assert done.stdout.endswith("\nFAIL\n") and "lower learning rates" in done.stderr
    assert [(row["status"], row["val_bpb"]) for row in rows(lab)] == [("crash", "0.000000")]


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (["--set", "MATRIX_RL=0.1"], 2, "no setting MATRIX_RL; did you mean MATRIX_LR?"),
        (["--set", "depth=3"], 2, "did you mean DEPTH?"),
        (["--set", "DEPTH=two"], 2, "DEPTH: 'two' is not a plain decimal number"),
        (["--set", "MATRIX_LR=AUTO"], 1, "MATRIX_LR is AUTO"),
        (["--set", "HEAD_DIM=100"], 1, "100 is not supported; use"),
        (["--set", "KV_GROUP=3"], 1, "KV_GROUP is 3; it must divide the 2 heads"),
        (["--set", "TOTAL_BATCH_SIZE=100"], 1, "100 is not a multiple of the sequence length 32; use one such as 96"),
        (
            ["--set", "DEPTH=256", "--set", "HEAD_DIM=128", "--seq", 65536, "--set", "TOTAL_BATCH_SIZE=65536"],
            1,
            "not even one row fits",
        ),
        (["--budget", 1], 2, "--budget or --steps, not both"),
        (["--dataset", "nothing"], 1, "nothing"),
        (["--save", "."], 1, "--save: '.' is a folder"),
    ],
)
def test_bad_input_is_named_and_records_nothing(lab, options, status, message):
    done = lab("train", *SMALL, "--steps", 1, *options, "--json", status=status)
    assert message in done.stderr
    assert json.loads(done.stdout)["status"] == "failed" and not (lab.cwd / "results").exists()


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: os.truncate(path, 100)])
def test_a_damaged_shard_is_named(lab, damage):
    shard = max((lab.home / "cache").rglob("*.bin"), key=lambda path: path.stat().st_size)
    damage(shard)
    message = lab("train", *SMALL, "--steps", 1, status=1).stderr
    assert shard.name in message and "prepare" in message


def test_a_compile_error_names_the_line(lab):
    lab("init")
    edit(lab.cwd / "train/model.c", "head_loss(m, ", "head_lost(m, ")
    assert re.search(r"train/model.c:\d+:\d+: error: .*head_lost", lab("train", *SMALL, status=1).stderr)
    (lab.cwd / "train/model.c").unlink()
    assert "train/model.c is missing" in lab("train", status=1).stderr


def test_working_files_as_windows_saves_them_and_a_commit(lab, prepared):
    lab("init")
    config, model = lab.cwd / "train/config.h", lab.cwd / "train/model.c"
    edit(config, "MATRIX_LR 0.04", "MATRIX_LR 0.02")
    config.write_text(config.read_text(), encoding="utf-16", newline="\r\n")
    model.write_text(model.read_text(), encoding="utf-8-sig", newline="\r\n")

    def plan(*options):
        return lab.json("train", *SMALL, "--steps", 1, *options)["plan_hash"]

    assert plan() != prepared.summary["plan_hash"]
    assert plan("--set", "MATRIX_LR=4e-2") == plan("--rev", "HEAD") == prepared.summary["plan_hash"]
    config.write_bytes(b"// caf\xe9\n")
    assert "config.h: line 1: byte 0xe9 is not valid UTF-8; save the file as UTF-8" in lab("train", status=1).stderr


def compile_privately(lab):
    """Takes the lab out of what the tests share, and has it keep no programs."""
    for kind in ("runtime", "programs"):
        (lab.home / "cache" / kind).unlink(missing_ok=True)
    (lab.home / "cache/runtime").mkdir()
    (lab.home / "cache/programs").touch()
    lab("check", "--seq", 32)


def test_a_damaged_runtime_cache_is_made_again(lab, prepared):
    compile_privately(lab)
    (cached,) = (lab.home / "cache/runtime").glob("?" * 32)
    whole = cached.read_bytes()
    cached.write_bytes(whole[:500] + whole[600:])
    assert lab.json("train", *SMALL, "--steps", 1)["plan_hash"] == prepared.summary["plan_hash"]
    assert cached.read_bytes() == whole


@pytest.mark.skipif(not shutil.which("clang"), reason="needs clang")
def test_clang_makes_the_same_plan(lab, prepared):
    compile_privately(lab)
    summary = lab.json("train", *SMALL, "--steps", 1, env={"AUTORESEARCH_CC": "clang"})
    assert summary["plan_hash"] == prepared.summary["plan_hash"]
    assert len(list((lab.home / "cache/runtime").glob("?" * 32))) == 2


def test_a_terminal_gets_a_bar(lab):
    ours, theirs = pty.openpty()
    assert lab.start("train", *SMALL, "--steps", 3, "--no-record", stdout=theirs).wait() == 0
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours), os.close(theirs)
    assert "\r[################] 100% step 2" in shown and "\n---" in shown and "lrm" not in shown


def test_init_commits_a_new_lab_and_never_overwrites(lab):
    lab("init")
    for_agents = {"AGENTS.md", "CLAUDE.md", "GEMINI.md", ".github/copilot-instructions.md"}
    assert (
        set(git(lab, "ls-files").split())
        == {".gitignore", "program.md", "train/config.h", "train/model.c"} | for_agents
    )
    assert git(lab, "status", "--porcelain") == ""
    (lab.cwd / "program.md").write_text("mine")
    (lab.cwd / "train/model.c").unlink()
    assert "kept  program.md" in lab("init").stdout
    assert git(lab, "status", "--porcelain") == " M program.md\n" and git(lab, "rev-list", "--count", "HEAD") == "1\n"


def test_bench_accounts_for_the_steps_arithmetic(autoresearch):
    result = autoresearch.json(
        "bench", "--seq", 32, "--set", "TOTAL_BATCH_SIZE=64", "--set", "DEVICE_BATCH_SIZE=1", "--steps", 2
    )
    head = next(op for op in result["ops"] if op["op"] == "head + loss")
    assert (head["calls"], head["flops"]) == (2, 2 * 64 * 64 * 8192)
    assert result["tokens_per_second"] == pytest.approx(64e3 / result["step_ms"])
    assert [op["ms"] for op in result["ops"]] == sorted((op["ms"] for op in result["ops"]), reverse=True)


def test_an_unknown_mfu_is_not_given_as_zero(lab):
    lab("train", *SMALL, "--steps", 2, "--events", "events.jsonl")
    events = [json.loads(line) for line in (lab.cwd / "events.jsonl").read_text().splitlines()]
    assert [event["mfu_percent"] for event in events if event["event"] == "step"] == [None, None]
    assert [event["summary"]["mfu_percent"] for event in events if event["event"] == "summary"] == [None]
    assert [row["mfu"] for row in rows(lab)] == ["0.0"]  # as for every figure that a row lacks
