"""The parts of gpu_figures that measure the presets `hyra` and `best` against the records."""

import json
import re
import subprocess
import time
from pathlib import Path

from tests.bench.figures import BEST, PROGRAM, SEQ, Bench, Result, header, row, scores, speed

HYRA_STEP_TOKENS = 131_072
EQUAL_ROWS = (2**21, 4_000_000)  # of the bigram and the trigram table


def train_hyra(bench: Bench, rows: Path, table_rows: tuple[int, int], **settings: object) -> Result:
    tables = {"BIGRAM_TABLE_SIZE": table_rows[0], "TRIGRAM_TABLE_SIZE": table_rows[1]}
    got = bench.train_peer(bench.options.hyra, HYRA_STEP_TOKENS, ROWS=rows, **tables, **settings)
    if "Using flash-attn" not in got["stdout"]:
        raise RuntimeError("Hyra's code did not load its attention kernel, and so has dropped the windows")
    return got


def initial_weights(bench: Bench, seed: int) -> Path:
    """One step in which all that starts at random stands still."""
    path = bench.folder / f"start-{seed}.safetensors"
    still = [f"--set={name}_LR=0" for name in ("EMBEDDING", "VALUE", "UNEMBEDDING", "MATRIX", "MLP_UP")]
    small = ["--set=BIGRAM_ROWS=8", "--set=TRIGRAM_ROWS=8", "--set=TABLE_PERCENT=100", f"--set=TOTAL_BATCH_SIZE={SEQ}"]
    short = ["--steps=1", "--deterministic", "--eval-tokens", SEQ, "--dataset", bench.options.prose, "--no-record"]
    bench.run("train", "--preset=hyra", *still, *small, *short, "--seed", seed, "--save", path, "--weights-only")
    return path


def equal_steps(bench: Bench) -> None:
    dataset, steps = bench.options.prose, bench.options.steps
    rows = bench.export_rows(dataset, (steps + 1) * HYRA_STEP_TOKENS)
    hyra = ["--preset=hyra", "--set=TABLE_PERCENT=100", "--steps", steps]
    hyra += [f"--set=BIGRAM_ROWS={EQUAL_ROWS[0]}", f"--set=TRIGRAM_ROWS={EQUAL_ROWS[1]}"]
    theirs, ours = [], []
    for seed in bench.options.hyra_seeds:
        ours.append(bench.train(dataset, *hyra, seed=seed))
        theirs.append(train_hyra(bench, rows, EQUAL_ROWS, STEPS=steps, SEED=seed, START=initial_weights(bench, seed)))
    header(f"{steps} steps of {dataset}", "Tokens/s", "Memory, MB", "val_bpb, by seed", "Mean")
    for name, runs in ("Hyra's code", theirs), ("`hyra`", ours):
        each, mean = scores(runs)
        row(name, speed(runs), f"{runs[0]['peak_vram_mb']:,.0f}", each, f"{mean:.4f}")


def timed_header(bench: Bench, seconds: float) -> None:
    header(f"{seconds:g} s of {bench.options.dataset}", "Tokens/s", "Steps", "Weights", "Memory, MB", "val_bpb")


def timed_row(name: str, got: Result) -> None:
    size = f"{got['num_params_M']:,.0f}M", f"{got['peak_vram_mb']:,.0f}"
    row(name, speed([got]), int(got["num_steps"]), *size, f"{got['val_bpb_exact']:.4f}")


def seconds_in_one_epoch(bench: Bench) -> int:
    """A few steps with small tables are faster than a training, so this errs low."""
    rate = bench.bench(*BEST, "--set=TABLE_PERCENT=1", "--steps", 12)["tokens_per_second"]
    return int(0.96 * bench.tokens(bench.options.dataset, "train") / rate)


def equal_time(bench: Bench) -> None:
    dataset, table_rows = bench.options.dataset, tuple(bench.options.hyra_rows)
    seconds = min(bench.options.hyra_seconds, seconds_in_one_epoch(bench))
    timed_header(bench, seconds)
    ours = bench.train(dataset, *BEST, "--budget", seconds)
    timed_row("`best`", ours)
    rows = bench.export_rows(dataset, ours["tokens_per_second"] * seconds + HYRA_STEP_TOKENS)
    theirs = train_hyra(bench, rows, table_rows, BUDGET=seconds, SEED=bench.options.hyra_seeds[0])
    timed_row("Hyra's code", theirs | {"num_params_M": theirs["num_params_M"] + sum(table_rows) * 768 / 1e6})


def presets(bench: Bench) -> None:
    timed_header(bench, bench.options.seconds)
    for name, model in ("best", BEST), ("hyra", ["--preset=hyra"]), ("autotrust", ["--preset=autotrust"]):
        timed_row(f"`{name}`", bench.train(bench.options.dataset, *model, "--budget", bench.options.seconds))


def night(bench: Bench) -> None:
    """A new lab's first experiment, at the usual budget."""
    lab, dataset = bench.folder / "night", bench.options.dataset
    subprocess.run([PROGRAM, "init", lab], check=True)
    start = time.monotonic()
    run = ["run", "--dataset", dataset, "--set=NGRAM_TABLES=1", "--max=1", "--llm=none"]
    subprocess.run([PROGRAM, *run], cwd=lab, check=True)
    seconds = time.monotonic() - start
    records = map(json.loads, (lab / f"results/{dataset}/journal.jsonl").read_text().splitlines())
    (got,) = (record for record in records if record["kind"] == "training")
    log = (lab / f"results/{dataset}/experiments/exp0/train.log").read_text()
    ((size, saving),) = re.findall(r"^Saved (.+) in ([\d.]+) s", log, re.MULTILINE)
    header("Training, s", "Tokens/s", "Memory, MB", "Saved", "Saving, s", "All else, s")
    other = seconds - got["training_seconds"] - float(saving)
    row(got["training_seconds"], speed([got]), f"{got['peak_vram_mb']:,.0f}", size, saving, f"{other:.1f}")
    print(*re.findall(r"^Model: .*", log, re.MULTILINE))
