"""Writes made-up journals in the format of docs/formats.md, for cases that a short real run does not reach."""

import json
import math
import random
from pathlib import Path

HOSTILE = '</td></svg></script><script>document.title="broken"</script><img src=x onerror=alert(1)> \x1b[2J\x1b]0;x\x07'


def commit_of(number: int) -> str:
    return f"{number + 1:040x}"[::-1]


class Journal:
    """One tag. Each `experiment` is judged against the last keep."""

    def __init__(self, lab: Path, dataset: str = "books", tag: str = "", budget: float = 300, **start: object) -> None:
        self.dir = lab / "results" / dataset
        self.dir.mkdir(parents=True, exist_ok=True)
        self.path = self.dir / "journal.jsonl"
        self.tag = tag or dataset
        self.number = self.path.read_text().count('"kind":"verdict"') if self.path.exists() else 0
        self.time = 1.7e9 + 1e4 * self.number
        self.baseline, self.best, self.best_score = self.number, -1, math.inf
        self.file = self.path.open("a")
        self.conditions = {"chip": start.get("chip", "Card A"), "build": "0.1.0 cpu cuda"}
        self.noise = 0.0007
        protocol = {"dataset": dataset, "budget_seconds": budget, "seq": 2048, "eval_tokens": 20971520, "seed": 42}
        usual = {"base": "b" * 40, "dataset_hash": "d" * 64, "chip": "Card A", "model": "model-a", "judge": "noise"}
        self.write("start", protocol=protocol | {"backend": "cuda"}, command="autoresearch run", **(usual | start))

    def write(self, kind: str, **keys: object) -> None:
        record = {"v": 1, "kind": kind, "time": self.time, "tag": self.tag} | keys
        print(json.dumps(record, separators=(",", ":")), file=self.file, flush=True)

    def experiment(
        self, score: float, description: str = "an idea", changes: list | None = None, **keys: object
    ) -> None:
        """A score of 0 is a crash."""
        number, commit = self.number, commit_of(self.number)
        status = (
            "baseline" if self.best < 0 else "crash" if not score else "keep" if score < self.best_score else "discard"
        )
        proposal = json.dumps({"description": description, "hypothesis": "h" * 150, "set": changes, "edits": []})
        self.write("proposal", requests=1, input_tokens=9000, output_tokens=1000, dollars=0.04, proposal=proposal)
        usual = {"hypothesis": "h" * 150, "proposer": "model-a", "params": 50_300_000, "flops_per_token": 239_100_000}
        self.write(
            "experiment",
            exp=number,
            parent=self.best,
            commit=commit,
            plan_hash="a" * 64,
            description=description,
            changes=changes or [],
            proposal=proposal,
            **(usual | keys),
        )
        self.time += 310
        self.training(number, score)
        gain = round(self.best_score - score, 9) if score and self.best >= 0 else 0
        self.write("verdict", exp=number, status=status, notes="the judge's reason", gain=gain, noise=self.noise)
        if status in ("baseline", "keep"):
            self.best, self.best_score = number, score
        self.number += 1

    def training(self, number: int, score: float, purpose: str = "score", seed: int = 42, **keys: object) -> None:
        self.write(
            "training",
            exp=number,
            job=self.number,
            purpose=purpose,
            commit=commit_of(number),
            seed=seed,
            val_bpb=score,
            val_bpb_exact=score,
            training_seconds=300.123456789,
            total_seconds=309.123456789,
            peak_vram_mb=30720 + 512 * (number % 7),
            mfu_percent=45.123456789,
            tokens_per_second=1850123.123456789,
            num_steps=1060,
            sm_clock_mhz=1755.5,
            **({"outcome": "ok" if score else "failed"} | self.conditions | keys),
        )

    def measure_best(self, score: float, **conditions: object) -> None:
        """What a run does when its conditions change."""
        self.conditions |= conditions
        self.training(self.best, score)
        self.best_score = score

    def end(self, held_out: tuple[float, float] | None = None) -> None:
        """`held_out` is the final check's gain and half its interval."""
        if held_out:
            gain, reach = held_out
            keys = {"baseline_bpb": 1.0, "winner_bpb": 1 - gain, "low": gain - reach, "high": gain + reach}
            self.write("final", baseline=self.baseline, winner=self.best, seeds=3, gain=gain, **keys)
        self.write("end", ending="reached --max")
        self.file.close()


def long_night(lab: Path, experiments: int) -> Journal:
    journal, chance = Journal(lab), random.Random(1)
    journal.experiment(1.0, "baseline")
    for _ in range(experiments - 1):
        names = chance.sample(range(25), chance.randint(1, 3))
        changes = [[f"SETTING_{name}", "0.5", f"{chance.random():.3f}"] for name in names]
        description = ", ".join(f"{name} {old} -> {new}" for name, old, new in changes)
        journal.experiment(round(journal.best_score + chance.gauss(0.002, 0.001), 9), description, changes)
    journal.end((0.02, 0.001))
    return journal
