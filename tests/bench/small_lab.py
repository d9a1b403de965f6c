"""A lab for studies of many tiny CPU trainings, on the `sample` text with a small vocabulary."""

import json
import os
import re
import subprocess
from pathlib import Path

DATASET = "sample"
STEPS = 80
PROTOCOL = ["--steps", STEPS, "--seq", 64, "--eval-tokens", 16384]
# With fixed steps a larger model or batch always wins, so these are not searched.
SHAPE = {
    "DEPTH": "2",
    "ASPECT_RATIO": "16",
    "HEAD_DIM": "16",
    "MLP_RATIO": "4.0",
    "TOTAL_BATCH_SIZE": "256",
    "BATCH_GROWTH": "1",
}
SEARCHED = re.compile(r"^#define (\w+) +(\S+) +//.*\]$", re.MULTILINE)


class SmallLab:
    """Labs with one `home` share its dataset. Make the first of them before any other."""

    def __init__(self, program: Path, home: Path, name: str = "lab") -> None:
        self.program = program.resolve()
        self.root = home.resolve() / name
        self.config = self.root / "train/config.h"
        self.results = self.root / "results" / DATASET
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(home.resolve()),
            "AUTORESEARCH_BACKEND": "cpu",
            "AUTORESEARCH_DATASET": DATASET,
            "OMP_NUM_THREADS": "1",
        }
        if not self.config.exists():
            self.root.mkdir(parents=True, exist_ok=True)
            if not (home / ".cache/autoresearch-c/datasets" / DATASET).exists():
                self.call("prepare", DATASET, "--vocab", 512)
            self.call("init")
            config = self.config.read_text()
            for setting, value in SHAPE.items():
                config = re.sub(rf"^#define {setting} .*$", f"#define {setting} {value}", config, flags=re.MULTILINE)
            self.config.write_text(config)

    def call(self, *words: object, check: bool = True) -> str:
        command = [str(self.program), *map(str, words)]
        done = subprocess.run(command, cwd=self.root, env=self.env, capture_output=True, text=True, check=False)
        assert done.returncode == 0 or not check, done.stderr
        return done.stdout

    def train(self, *options: object) -> dict:
        """The summary, which has no score if the run diverged or the source was refused."""
        return json.loads(self.call("train", "--json", "--no-record", *PROTOCOL, *options, check=False) or "{}")

    def search(self, tag: str, *options: object) -> dict[str, str]:
        """The winner's values of the settings that have a range."""
        self.call("run", "--llm", "none", "--no-early-stop", "--final-seeds", 0, "--tag", tag, *PROTOCOL, *options)
        winner = subprocess.check_output(
            ["git", "show", f"autoresearch/{tag}:train/config.h"], cwd=self.root, text=True
        )
        return dict(SEARCHED.findall(winner))

    def journal(self, tag: str, kind: str) -> list[dict]:
        records = map(json.loads, (self.results / "journal.jsonl").read_text().splitlines())
        return [record for record in records if record.get("tag") == tag and record["kind"] == kind]


def as_options(values: dict[str, str]) -> list[str]:
    return [word for name, value in values.items() for word in ("--set", f"{name}={value}")]
