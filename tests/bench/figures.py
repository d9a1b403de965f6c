"""What the parts of gpu_figures share: running the program in a scratch lab, running a peer, and printing tables."""

import argparse
import json
import math
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = Path(os.environ.get("AUTORESEARCH_BIN", ROOT / "build/autoresearch")).resolve()
SEQ, MOST_EVAL_ROWS, PEER_FREE_STEPS = 2048, 1024, 11
BEST = ("--preset=best", "--set=NGRAM_TABLES=1")
PORTABLE = {"AUTORESEARCH_PORTABLE": "1"}
Result = dict[str, Any]


class Bench:
    def __init__(self, options: argparse.Namespace, folder: str) -> None:
        self.options, self.folder = options, Path(folder)
        self.results: dict[str, Result] = {}

    def lab(self, patch: str) -> Path:
        """A new lab with this example applied, or with none."""
        lab = self.folder / (patch or "unpatched")
        if not lab.exists():
            subprocess.run([PROGRAM, "init", lab, "--preset=basic"], check=True, capture_output=True)
            if patch:
                subprocess.run(["git", "apply", ROOT / f"examples/{patch}.patch"], cwd=lab, check=True)
        return lab

    def log(self, record: Result) -> None:
        if self.options.log:
            with self.options.log.open("a") as file:
                file.write(json.dumps(record) + "\n")

    def run(self, *words: object, patch: str = "", env: dict[str, str] | None = None) -> Result:
        """What the command prints with --json, and its `stderr`."""
        command = [str(word) for word in (PROGRAM, *words, "--json")]
        done = subprocess.run(
            command, cwd=self.lab(patch), env=os.environ | (env or {}), capture_output=True, text=True, check=False
        )
        if done.returncode:
            raise RuntimeError(f"{patch} {' '.join(command)}: {done.stderr[-500:]}")
        result = json.loads(done.stdout)
        self.log({"command": command[1:], "patch": patch, "env": env, "result": result})
        return result | {"stderr": done.stderr}

    def once(self, *words: object, env: dict[str, str] | None = None) -> Result:
        """A command that another part has run is not run again."""
        key = repr((words, env))
        if key not in self.results:
            self.results[key] = self.run(*words, env=env)
        return self.results[key]

    def bench(self, *words: object, patch: str = "", env: dict[str, str] | None = None) -> Result:
        return self.run("bench", "--dataset", self.options.dataset, *words, patch=patch, env=env)

    def tokens(self, dataset: str, split: str) -> int:
        return self.once("prepare", dataset)["splits"][split]["tokens"]

    def eval_rows(self, dataset: str) -> int:
        """A power of two, as a peer goes round its rows until it has scored MOST_EVAL_ROWS."""
        return min(2 ** int(math.log2(self.tokens(dataset, "heldout") / SEQ)), MOST_EVAL_ROWS)

    def train(self, dataset: str, *words: object, seed: int = 42, env: dict[str, str] | None = None) -> Result:
        """Scores on held-out rows."""
        protocol = ["--dataset", dataset, "--split=heldout", "--eval-tokens", self.eval_rows(dataset) * SEQ]
        return within_one_epoch(self.once("train", *protocol, "--no-record", "--seed", seed, *words, env=env))

    def export_rows(self, dataset: str, train_tokens: float) -> Path:
        """A peer scores val.npy, so the held-out rows take that name."""
        train_rows = int(min(train_tokens, self.tokens(dataset, "train"))) // SEQ
        folder = self.folder / f"rows-{dataset}-{train_rows}"
        for split, rows in ("train", train_rows), ("heldout", self.eval_rows(dataset)):
            self.run("prepare", dataset, "--export", folder, "--split", split, "--rows", rows)
        (folder / "heldout.npy").replace(folder / "val.npy")
        return folder

    def train_peer(self, folder: Path, step_tokens: int, **settings: object) -> Result:
        """Runs the folder's train.py with these variables. Gives its summary under our names, and its `stdout`."""
        env = {name: str(value) for name, value in ({"BUDGET": 1} | settings).items()}
        done = subprocess.run(
            [sys.executable, "train.py"], cwd=folder, env=os.environ | env, capture_output=True, text=True, check=False
        )
        if done.returncode:
            raise RuntimeError(f"{folder}/train.py failed: {done.stdout[-500:]}{done.stderr[-1500:]}")
        got = {name: float(value) for name, value in re.findall(r"^(\w+): +([\d.]+)$", done.stdout, re.MULTILINE)}
        self.log({"peer": str(folder), "env": env, "result": got})
        got["tokens_per_second"] = (got["num_steps"] - PEER_FREE_STEPS) * step_tokens / got["training_seconds"]
        epoch = max(map(int, re.findall(r"epoch: (\d+)", done.stdout)))
        return within_one_epoch(got | {"val_bpb_exact": got["val_bpb"], "epoch": epoch, "stdout": done.stdout})


def within_one_epoch(got: Result) -> Result:
    """A run that repeats its text keeps its speed, and has no score."""
    if got["epoch"] == 1:
        return got
    print(f"A run of {got['num_steps']:.0f} steps repeated its text, so its score is nan.", file=sys.stderr)
    return got | {"val_bpb_exact": math.nan}


def scores(runs: list[Result]) -> tuple[str, float]:
    """Each run's, and their mean."""
    values = [run["val_bpb_exact"] for run in runs]
    return ", ".join(f"{value:.4f}" for value in values), sum(values) / len(values)


def speed(runs: list[Result]) -> str:
    return f"{sum(run['tokens_per_second'] for run in runs) / len(runs) / 1e6:.3f}M"


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    print("|" + "---|" * len(cells))
