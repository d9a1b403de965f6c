"""The parts of gpu_figures that compare the scores of two ways to train one model."""

import os
from concurrent.futures import ThreadPoolExecutor

from tests.bench.figures import BEST, PORTABLE, Bench, Result, header, row, scores, speed

RECIPE_STEP_TOKENS = 65_536


def compare(title: str, runs: dict[str, list[Result]], *, timed: bool = False) -> None:
    """With the first."""
    base = next(iter(runs))
    header(title, *(["Tokens/s"] if timed else []), "val_bpb, by seed", "Mean", "Against the first")
    for name, each in runs.items():
        text, mean = scores(each)
        change = "" if name == base else f"{mean / scores(runs[base])[1] - 1:+.2%}"
        row(name, *([speed(each)] if timed else []), text, f"{mean:.4f}", change)


def fp8(bench: Bench) -> None:
    """In turns. The first run is that of `rates`."""
    dataset, seconds = bench.options.dataset, bench.options.seconds
    runs: dict[str, list[Result]] = {"bf16": [], "FP8": []}
    for seed in 42, 43, 44:
        for name, value in ("FP8", 1), ("bf16", 0):
            runs[name].append(bench.train(dataset, *BEST, f"--set=FP8={value}", "--budget", seconds, seed=seed))
    compare(f"`best`, {seconds:g} s of {dataset}", runs, timed=True)


def on_both_paths(bench: Bench) -> dict[str, list[Result]]:
    """Without a warm-up, rounding chooses the sign of the skip weights' first step, and so which run this becomes."""
    model = ["--preset=original", "--set=WARMUP_RATIO=0.2", "--set=TOTAL_BATCH_SIZE=131072"]
    paths = {"The portable kernels": PORTABLE, "Hopper's kernels": None}
    steps = ["--steps", bench.options.steps]
    return {name: [bench.train(bench.options.prose, *model, *steps, env=env)] for name, env in paths.items()}


def portable(bench: Bench) -> None:
    compare(f"`original`, {bench.options.steps} steps of {bench.options.prose}", on_both_paths(bench))


def recipe(bench: Bench) -> None:
    """Nothing here is timed, so ours train while PyTorch starts."""
    dataset, steps, folder = bench.options.prose, bench.options.steps, bench.folder / "recipe"
    model = [*BEST, "--set=TABLE_PERCENT=3", "--set=DEVICE_BATCH_SIZE=16"]
    model += [f"--set=TOTAL_BATCH_SIZE={RECIPE_STEP_TOKENS}"]
    bench.run("export", "--recipe", *model, "--to", folder)
    settings = {
        "ROWS": bench.export_rows(dataset, (steps + 1) * RECIPE_STEP_TOKENS),
        "STEPS": steps,
        "COMPILE": os.environ.get("COMPILE", "0"),
        "PYTHONPATH": bench.options.karpathy,
    }
    with ThreadPoolExecutor(1) as pool:
        theirs = pool.submit(bench.train_peer, folder, RECIPE_STEP_TOKENS, **settings)
        ours = [bench.train(dataset, *model, "--steps", steps, seed=seed) for seed in (42, 43)]
        if "portable" in bench.options.parts:
            on_both_paths(bench)
    compare(f"`best`, {steps} steps of {dataset}", {"Our trainer": ours, "Its recipe": [theirs.result()]})
