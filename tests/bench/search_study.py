"""The tuner against random search and Optuna's TPE, on real CPU trainings. docs/search.md has the figures.

    python3 -m tests.bench.search_study WORK_DIR [--program build/autoresearch] [--seeds 10] [--trials 40]

Every method starts from the defaults, makes the same number of trainings and returns its lowest val_bpb. That choice is
trained again on fresh seeds and scored on held-out rows. Steps, batch and shape are fixed, so that each training sees
as many tokens however busy the machine is. A study that was interrupted carries on from WORK_DIR.
"""

import argparse
import json
import math
import re
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

import optuna

from tests.bench.small_lab import SmallLab

PROTOCOL = ["--steps", "100", "--seq", "64", "--eval-tokens", "16384"]
SHAPE = {
    "DEPTH": "2",
    "ASPECT_RATIO": "16",
    "HEAD_DIM": "16",
    "MLP_RATIO": "4.0",
    "TOTAL_BATCH_SIZE": "256",
    "BATCH_GROWTH": "1",
}
FRESH_SEEDS = (9001, 9002)
SETTING = re.compile(r"^#define (\w+) +(\S+) +//.*\[(.*)\]$", re.MULTILINE)

Found = tuple[list[str], float]  # train's options for the choice, and the seconds of training that finding it took


def fix_shape(lab: SmallLab) -> None:
    config = lab.config.read_text()
    for name, value in SHAPE.items():
        config = re.sub(rf"^#define {name} .*$", f"#define {name} {value}", config, flags=re.MULTILINE)
    lab.config.write_text(config)


def distribution(text: str) -> optuna.distributions.BaseDistribution:
    if "|" in text:
        return optuna.distributions.CategoricalDistribution(text.split("|"))
    low, high = text.removesuffix(" log").split("..")
    if low.isdigit() and high.isdigit():
        return optuna.distributions.IntDistribution(int(low), int(high), log=text.endswith("log"))
    return optuna.distributions.FloatDistribution(float(low), float(high), log=text.endswith("log"))


def as_options(values: dict) -> list[str]:
    return [word for name, value in values.items() for word in ("--set", f"{name}={value}")]


def search_with(sampler: optuna.samplers.BaseSampler, lab: SmallLab, seed: int, trials: int) -> Found:
    settings = SETTING.findall(lab.config.read_text())
    space = {name: distribution(text) for name, _, text in settings}
    study = optuna.create_study(sampler=sampler)
    study.enqueue_trial({name: value if "|" in text else json.loads(value) for name, value, text in settings})
    seconds = 0.0
    tokens: set[float] = set()
    for _ in range(trials):
        trial = study.ask(space)
        summary = lab.train(*PROTOCOL, "--seed", seed, *as_options(trial.params))
        seconds += summary.get("training_seconds", 0)
        if summary.get("val_bpb"):
            tokens.add(summary["total_tokens_M"])
            assert len(tokens) == 1, f"a searched setting changes the tokens trained on ({tokens}); add it to SHAPE"
        study.tell(trial, summary.get("val_bpb") or math.inf)
    return as_options(study.best_params), seconds


def search_ours(lab: SmallLab, seed: int, trials: int) -> Found:
    tag = f"seed{seed}"
    lab.search(tag, *PROTOCOL, "--seed", seed, "--max", trials, "--judge", "strict")
    trainings = [record for record in lab.journal(tag, "training") if record["purpose"] == "score"]
    assert len(trainings) == trials, len(trainings)
    return ["--rev", f"autoresearch/{tag}"], sum(record.get("training_seconds", 0) for record in trainings)


METHODS: dict[str, Callable[[SmallLab, int, int], Found]] = {
    "ours": search_ours,
    "optuna": lambda lab, seed, trials: search_with(optuna.samplers.TPESampler(seed=seed), lab, seed, trials),
    "random": lambda lab, seed, trials: search_with(optuna.samplers.RandomSampler(seed=seed), lab, seed, trials),
}


def held_out(lab: SmallLab, options: list[str]) -> float:
    summaries = [lab.train(*PROTOCOL, *options, "--split", "heldout", "--seed", seed) for seed in FRESH_SEEDS]
    return statistics.mean(summary["val_bpb"] for summary in summaries)


def mean_and_error(values: list[float]) -> tuple[float, float]:
    return statistics.mean(values), statistics.stdev(values) / math.sqrt(len(values))


def report(results: dict[str, list[dict]]) -> bool:
    """True if ours beats random search, and is no more than two standard errors behind Optuna."""
    differences = {}
    for name, rows in results.items():
        mean, error = mean_and_error([row["held_out"] for row in rows])
        pairs = zip(results["ours"], rows, strict=True)
        differences[name] = mean_and_error([ours["held_out"] - row["held_out"] for ours, row in pairs])
        print(
            f"{name:7} held-out val_bpb {mean:.4f} +- {error:.4f}   ours less this {differences[name][0]:+.4f} "
            f"+- {differences[name][1]:.4f}   training {sum(row['seconds'] for row in rows):.0f} s"
        )
    return differences["random"][0] < 0 and differences["optuna"][0] <= 2 * differences["optuna"][1]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--program", type=Path, default=Path("build/autoresearch"))
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--trials", type=int, default=40)
    arguments = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    lab = SmallLab(arguments.program, arguments.work)
    fix_shape(lab)

    results: dict[str, list[dict]] = {name: [] for name in METHODS}
    for seed in range(1, arguments.seeds + 1):
        for name, search in METHODS.items():
            saved = arguments.work / f"{name}-{arguments.trials}-{seed}.json"
            if not saved.exists():
                options, seconds = search(lab, seed, arguments.trials)
                saved.write_text(json.dumps({"held_out": held_out(lab, options), "seconds": seconds}))
            results[name].append(json.loads(saved.read_text()))
            print(seed, name, results[name][-1], flush=True)
    print(f"default held-out val_bpb {held_out(lab, []):.4f}")
    return 0 if report(results) else 1


if __name__ == "__main__":
    sys.exit(main())
