"""A lab with a tiny dataset, and ways to drive `run` in it and read what it wrote."""

import csv
import json
import random
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tests.support.llm_server import proposal

TINY_MODEL = ["--set", "DEPTH=1", "--set", "ASPECT_RATIO=32", "--set", "HEAD_DIM=32", "--set", "TOTAL_BATCH_SIZE=128"]
TINY = ["--dataset", "text", "--seq", "32", "--eval-tokens", "512", *TINY_MODEL]
STAND_IN = ["--launcher", shlex.join([sys.executable, "-I", "-S", str(Path(__file__).with_name("stand_in.py"))])]


def prepare_text(program: Any) -> None:
    """Makes the dataset `text` of sentences from a small grammar."""
    corpus = program.home / "corpus"
    corpus.mkdir()
    pick = random.Random(1).choice
    things, deeds = ["the cat", "a dog", "my aunt", "the old king", "some birds"], ["saw", "fed", "followed", "forgot"]
    for i in range(80):
        sentences = (f"{pick(things)} {pick(deeds)} {pick(things)} {pick(range(100))} times." for _ in range(30))
        (corpus / f"{i}.txt").write_text(" ".join(sentences))
    program("prepare", "text", "--from", corpus, "--vocab", 288)


def ideas(*descriptions: str) -> list[dict]:
    """Proposals with distinct plans of one size. The descriptions are the stand-in's orders."""
    return [proposal(text, MATRIX_LR=0.021 + i / 10000) for i, text in enumerate(descriptions)]


def wait_until(condition: Callable[[], Any], seconds: float = 120) -> Any:
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


def is_alive(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[0] != "Z"
    except OSError:
        return False


def read_lines(path: Path) -> list[dict]:
    try:
        lines = path.read_text().splitlines(keepends=True)
    except FileNotFoundError:
        return []
    return [json.loads(line) for line in lines if line.endswith("\n")]


class Lab:
    def __init__(self, program: Any, dataset: str = "text") -> None:
        self.program = program
        self.home, self.dir = program.home, program.cwd
        self.results = self.dir / "results" / dataset
        self.started: list[subprocess.Popen] = []
        self.options: list = ["--timeout", 600]  # of every run; the deadline is so that no test depends on the load
        program("init")

    def fix_shape(self) -> None:
        """Takes away the ranges by which the tuner could make a real training long."""
        config, names = self.dir / "train/config.h", r"DEPTH|ASPECT_RATIO|HEAD_DIM|MLP_RATIO|TOTAL_BATCH_SIZE|\w+_ROWS"
        config.write_text(re.sub(rf"(#define ({names}) \S+).*", r"\1", config.read_text()))

    def words(self, words: tuple, real: bool) -> list:
        length = [] if {"--steps", "--budget"} & set(words) else ["--steps", 6]
        return ["run", *TINY, *length, *self.options, "--final-seeds", 0, *([] if real else STAND_IN), *words]

    def run(self, *words: object, real: bool = False, **options: Any) -> Any:
        """With the stand-in as the trainer, unless `real`."""
        return self.program(*self.words(words, real), **options)

    def start(self, *words: object, real: bool = False, **options: Any) -> subprocess.Popen:
        with open(self.home / "output.txt", "a") as output:
            process = self.program.start(*self.words(words, real), **{"stdout": output, "stderr": output} | options)
        self.started.append(process)
        return process

    def close(self) -> None:
        for process in self.started:
            process.kill()
            process.wait()
        output = self.home / "output.txt"
        assert not output.exists() or not any(sign in output.read_text() for sign in ("Sanitizer", "runtime error:"))

    def git(self, *words: str) -> str:
        identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
        done = subprocess.run(
            ["git", *identity, *words], cwd=self.dir, env=self.program.env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def rows(self, name: str = "results.tsv") -> list[dict]:
        if not (self.results / name).exists():
            return []
        with open(self.results / name, newline="") as file:
            return list(csv.DictReader(file, delimiter="\t"))

    def statuses(self) -> list[str]:
        return [row["status"] for row in self.rows()]

    def records(self, kind: str) -> list[dict]:
        return [record for record in read_lines(self.results / "journal.jsonl") if record["kind"] == kind]

    def calls(self, experiment: int | None = None) -> list[dict]:
        """The stand-in's trainings, begun or finished."""
        return [call for call in read_lines(self.home / "calls.jsonl") if experiment in (None, call["exp"])]

    def status(self) -> dict:
        path = self.results / ".runner_status.json"
        return json.loads(path.read_text()) if path.exists() else {}

    def open_gate(self, name: str) -> None:
        (self.home / name).touch()

    def check_branch(self, tag: str = "text") -> None:
        """The repository is sound, and the branch holds the base and each keep, ending with the best."""
        assert self.git("fsck", "--strict", "--no-dangling") == ""
        kept = [row for row in self.rows() if row["tag"] == tag and row["status"] in ("baseline", "keep")]
        log = self.git("log", "--format=%H", f"-{len(kept)}", f"autoresearch/{tag}", "--").split()
        assert [commit[:12] for commit in reversed(log)] == [row["commit"] for row in kept]
        assert float(kept[-1]["val_bpb"]) == min(float(row["val_bpb"]) for row in kept)
