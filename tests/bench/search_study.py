"""The tuner against another program's, from a tuned start, on real CPU trainings. docs/search.md has the figures.

    python3 -m tests.bench.search_study WORK_DIR OTHER_PROGRAM [--program build/autoresearch] [--trials 30] [--jobs 1]

The start is the winner of a search by the other program. From there each program searches for as many trials under the
usual judge. This program then trains the start and every winner on fresh seeds, and scores them on held-out rows.
A study that was interrupted carries on from WORK_DIR.
"""

import argparse
import json
import math
import statistics
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from tests.bench.small_lab import SmallLab, as_options

START = ["--seed", 100, "--max", 60, "--judge", "strict"]
SEEDS = 5
FRESH_SEEDS = range(9001, 9007)
STUDENT_95 = 2.571  # two-sided, for the five degrees of freedom of FRESH_SEEDS


def remembered(path: Path, compute: Callable[[], Any]) -> Any:
    if not path.exists():
        path.write_text(json.dumps(compute()))
    return json.loads(path.read_text())


class Study:
    def __init__(self, work: Path, programs: dict[str, Path], trials: int) -> None:
        self.work, self.programs, self.trials = work, programs, trials
        other = SmallLab(programs["other"], work / "other")
        self.scorer = SmallLab(programs["ours"], work / "ours")
        self.start = remembered(work / "start.json", lambda: other.search("start", *START))

    def held_out(self, name: str, values: dict[str, str]) -> list[float]:
        options = [*as_options(values), "--split", "heldout"]
        return remembered(
            self.work / f"held-out-{name}.json",
            lambda: [self.scorer.train(*options, "--seed", seed)["val_bpb"] for seed in FRESH_SEEDS],
        )

    def search(self, name: str, seed: int) -> dict:
        lab = SmallLab(self.programs[name], self.work / name, f"seed{seed}")
        winner = lab.search("study", *as_options(self.start), "--seed", seed, "--max", self.trials)
        assert len(lab.journal("study", "verdict")) == self.trials
        return {"winner": winner, "trainings": len(lab.journal("study", "training"))}

    def gain(self, name: str, seed: int) -> tuple[float, bool]:
        """The held-out gain, and whether its 95% interval lies above 0."""
        found = remembered(self.work / f"{name}-{seed}.json", lambda: self.search(name, seed))
        before = self.held_out("start", self.start)
        after = before if found["winner"] == self.start else self.held_out(f"{name}-{seed}", found["winner"])
        gains = [one - other for one, other in zip(before, after, strict=True)]
        mean, reach = statistics.mean(gains), STUDENT_95 * statistics.stdev(gains) / math.sqrt(len(gains))
        print(f"{name:5} seed {seed}: gain {mean:.4f} +- {reach:.4f}, {found['trainings']} trainings", flush=True)
        return mean, mean > reach


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("other", type=Path)
    parser.add_argument("--program", type=Path, default=Path("build/autoresearch"))
    parser.add_argument("--trials", type=int, default=30)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--first-seed", type=int, default=11)
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + SEEDS)
    study = Study(arguments.work, {"ours": arguments.program, "other": arguments.other}, arguments.trials)
    print(f"the start's held-out val_bpb: {statistics.mean(study.held_out('start', study.start)):.4f}")
    means, confirmed = {}, {}
    with ThreadPoolExecutor(arguments.jobs) as pool:
        for name in study.programs:
            gains, confirmations = zip(*pool.map(study.gain, [name] * SEEDS, seeds), strict=True)
            means[name], confirmed[name] = statistics.mean(gains), sum(confirmations)
            print(f"{name}: mean gain {means[name]:.4f}, confirmed in {confirmed[name]} of {SEEDS} seeds")
    return 0 if confirmed["ours"] >= 4 and means["ours"] >= 1.5 * means["other"] else 1


if __name__ == "__main__":
    sys.exit(main())
