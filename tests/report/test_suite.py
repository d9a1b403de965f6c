"""Suites of real runs on the CPU."""

import random
import signal
import subprocess

import pytest

from tests.agent.lab import TINY, Lab, read_lines, wait_until
from tests.support.llm_server import LlmServer, proposal

OPTIONS = [*TINY[2:], "--steps", 10, "--llm", "none", "--judge", "strict", "--final-seeds", 0]
NAMES = ["first", "second", "third"]


@pytest.fixture
def lab(autoresearch):
    """With three folders of text, which the suite has yet to prepare."""
    for seed, name in enumerate(NAMES):
        (autoresearch.home / name).mkdir()
        chance = random.Random(seed)
        for i in range(40):
            words = chance.choices(["north", "south", "wind", "rain", "falls", name], k=300)
            (autoresearch.home / name / f"{i}.txt").write_text(" ".join(words))
    lab = Lab(autoresearch)
    yield lab
    lab.close()


def sources(*names):
    return [f"{name}=../{name}" for name in names]


def stages(lab):
    return [entry["stage"] for entry in lab.program.json("suite", "--status")["datasets"]]


def rows_of(lab, name):
    return lab.rows(lab.dir / "results" / name / "results.tsv")


def start(lab, *words):
    lab.started.append(lab.program.start("suite", *words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))
    return lab.started[-1]


def test_killed_half_way_it_resumes_and_compares(lab):
    gate = lab.home / "gate"
    # Holds the second dataset's second training, so that the kill always lands at the same place.
    hold = f'case "$*" in *dataset=second*) [ ! -e {gate} ] && [ -e {gate}.1 ] && exec sleep 600; touch {gate}.1;; esac'
    (lab.home / "hold").write_text(f'{hold}\nexec "$@"\n')
    words = [*sources(*NAMES), *OPTIONS, "--max", 3, "--launcher", f"sh {lab.home}/hold"]
    suite = start(lab, *words)
    wait_until(lambda: rows_of(lab, "second"))
    assert stages(lab) == ["done", "running", "waiting"]
    assert "already" in lab.program("suite", *words, status=1).stderr
    suite.kill()
    suite.wait()
    wait_until(lambda: lab.program.json("status", "--dataset", "second")["state"] == "dead")
    assert stages(lab) == ["done", "interrupted", "waiting"]
    before = rows_of(lab, "first"), rows_of(lab, "second")

    config = lab.dir / "train/config.h"
    config.write_text(config.read_text().replace("SOFTCAP 15.0", "SOFTCAP 20.0"))
    gate.touch()
    assert [entry["stage"] for entry in lab.program.json("suite", *words)["datasets"]] == ["done"] * 3
    assert (rows_of(lab, "first"), rows_of(lab, "second")[:1]) == before
    baselines = set()
    for name in NAMES:
        rows = rows_of(lab, name)
        assert [row["exp"] for row in rows] == ["exp0", "exp1", "exp2"]
        best = min(rows, key=lambda row: float(row["val_bpb"]) or 99)
        assert lab.git("rev-parse", f"autoresearch/suite-{name}").startswith(best["commit"])
        baselines.add(lab.git("show", f"{rows[0]['commit']}:train/config.h"))
    assert len(baselines) == 1 and "SOFTCAP 15.0" in baselines.pop()

    comparison = lab.program.json("compare")
    assert not comparison["absolute"] and sorted(run["dataset"] for run in comparison["runs"]) == NAMES
    assert (lab.dir / "results/compare-convergence.svg").exists()


def test_one_failure_does_not_end_the_others(lab):
    words = ["suite", "climbmx", "third=../missing", *sources("first"), *OPTIONS]
    done = lab.program(*words, "--max", 1, status=1)
    assert "warning: climbmx will fail" in done.stderr and "2 of 3 datasets failed" in done.stderr
    assert stages(lab) == ["failed", "failed", "done"]
    assert "../missing" in lab.program("suite", "--status").stdout
    lab.program("suite", *sources("third", "first"), *OPTIONS, "--max", 2)
    assert stages(lab) == ["done", "done"] and len(lab.program.json("status")["runs"]) == 2
    assert lab.program.json("status")["experiments"] == 4


def test_from_a_subfolder_and_without_replacing_a_dataset(lab):
    lab.program("prepare", "first", "--from", "../first")
    before = {path: path.read_bytes() for path in lab.home.rglob("first/**/*") if path.is_file()}
    words = ["suite", "first=../../third", "second=../../second", *OPTIONS, "--max", 1]
    lab.program.cwd, root = lab.dir / "train", lab.program.cwd
    assert "--replace" in lab.program(*words, status=1).stderr
    assert lab.program.json("status")["experiments"] == 1
    for command in ("report", "compare"):
        assert lab.program.json(command)["report"].startswith("../results/")
    lab.program.cwd = root
    assert stages(lab) == ["failed", "done"] and not (lab.dir / "train/results").exists()
    assert before == {path: path.read_bytes() for path in before}


def test_each_dataset_gets_the_time_limit(lab):
    answer = lab.program.json("suite", *sources("first", "second"), *OPTIONS, "--max-hours", 0.0002)
    assert [(entry["stage"], entry["note"]) for entry in answer["datasets"]] == [("done", "reached --max-hours")] * 2


@pytest.mark.parametrize("how", ["stop", pytest.param("signal", marks=pytest.mark.long)])
def test_ending_a_run_by_hand_ends_the_suite(lab, how):
    suite = start(lab, *sources("first", "second"), *OPTIONS)
    wait_until(lambda: rows_of(lab, "first"))
    if how == "stop":
        lab.program("stop")
    else:
        suite.send_signal(signal.SIGINT)
    assert suite.wait(120) == (0 if how == "stop" else 130)
    assert stages(lab) == ["interrupted", "waiting"]
    assert lab.program.json("status")["state"] == "ended"


def test_the_default_is_every_dataset_of_the_hub(autoresearch):
    names = [entry["dataset"] for entry in autoresearch.json("suite", "--status")["datasets"]]
    assert len(names) == 9 and names[0] == "climbmix" and not (autoresearch.cwd / "results").exists()


@pytest.mark.long
def test_money_and_the_last_command_belong_to_the_whole_suite(lab):
    replies = [proposal(f"idea {i}", MATRIX_LR=0.02 + i / 1000) for i in range(20)]
    words = [*sources("first", "second"), *OPTIONS, "--llm", "anthropic", "--llm-share", 1, "--max-dollars", 0.06]
    with LlmServer(replies) as server:
        lab.program("suite", *words, "--on-finish", "cat >> ../finished", env=server.anthropic_env)
    (summary,) = read_lines(lab.home / "finished")
    assert [(entry["stage"], entry["run"]["dollars"]) for entry in summary["datasets"]] == [("done", 0.03)] * 2


@pytest.mark.long
def test_detached(lab):
    answer = lab.program.json("suite", *sources("first"), *OPTIONS, "--max", 1, "--detach")
    assert answer["running"]
    wait_until(lambda: rows_of(lab, "first"))
    wait_until(lambda: not lab.program.json("suite", "--status")["running"])
    assert stages(lab) == ["done"]
