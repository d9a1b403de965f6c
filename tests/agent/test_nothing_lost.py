"""Refs, the best model and AUTO outlive what happens around a run, and a night outlives faults of its machine."""

import json
import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from tests.agent.lab import STAND_IN, TINY, ideas, is_alive, wait_until
from tests.support.llm_server import LlmServer, proposal


@pytest.fixture(autouse=True)
def strict(lab):
    lab.options += ["--judge", "strict"]


@pytest.fixture
def small_disk(tmp_path):
    """A file system of 4 MiB, which another process holds in a namespace of its own."""
    (tmp_path / "disk").mkdir()
    command = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=4m none "$0" && echo && cat', tmp_path / "disk"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("needs user namespaces, to mount a small file system")
        yield Path(f"/proc/{holder.pid}/root{tmp_path}/disk")


def fill(disk):
    with open(disk / "filler", "wb", buffering=0) as file, pytest.raises(OSError, match="No space"):
        while True:
            file.write(bytes(4096))


def output(lab):
    return (lab.home / "output.txt").read_text()


def test_worktrees_and_a_deleted_results_folder_replace_no_ref(lab):
    other = lab.home / "other"
    lab.git("worktree", "add", "-q", str(other), "-b", "other")
    for depth, folder in enumerate([lab.dir, other, lab.dir], 1):
        shutil.rmtree(folder / "results", ignore_errors=True)
        lab.program("train", *TINY, "--steps", 1, "--set", f"DEPTH={depth}", cwd=folder)
    lab.git("gc", "-q", "--prune=now")
    for number in range(3):
        assert f"DEPTH {number + 1} " in lab.git("show", f"refs/autoresearch/manual/text/exp{number}:train/config.h")


def test_a_ref_that_is_taken_during_the_run_stays(lab):
    run = lab.start("--max", 2, env={"BASELINE": "gate=go"})
    wait_until(lab.calls)
    head = lab.git("rev-parse", "HEAD")
    for leaf in ("exp1", "best"):
        lab.git("update-ref", f"refs/autoresearch/text/{leaf}", head)
    lab.open_gate("go")
    assert run.wait() == 0 and [row["exp"] for row in lab.rows()] == ["exp0", "exp2"]
    assert lab.git("rev-parse", "refs/autoresearch/text/exp1", "refs/autoresearch/text/best").split() == [head, head]


def test_a_baseline_that_is_changed_before_its_score_keeps_its_commit(lab):
    run = lab.start("--max", 1, env={"BASELINE": "do=hang"})
    first = wait_until(lab.calls)[0]["commit"]
    run.kill()
    run.wait()
    lab.run("--max", 1, "--set", "SOFTCAP=20")
    assert lab.git("rev-parse", "refs/autoresearch/text/exp0-replaced") == first
    assert lab.git("rev-parse", "refs/autoresearch/text/exp0")[:12] == lab.rows()[0]["commit"] != first[:12]
    lab.check_branch()


def test_a_commit_made_during_a_gc_is_out_of_its_reach(lab):
    (lab.dir / ".git/gc.pid").touch()
    before = set(lab.dir.glob(".git/objects/??/*"))
    lab.run("--max", 2)
    for loose in set(lab.dir.glob(".git/objects/??/*")) - before:
        loose.unlink()
    lab.check_branch()


@pytest.mark.long
def test_a_night_outlasts_a_gc_that_never_rests(lab):
    run = lab.start("--max", 60)
    while run.poll() is None:
        subprocess.run(["git", "gc", "-q", "--prune=now"], cwd=lab.dir, env=lab.program.env, check=False)
        time.sleep(0.02)
    assert run.wait() == 0 and lab.statuses() == ["baseline"] + ["discard"] * 59
    lab.check_branch()


@pytest.mark.parametrize(
    ("extension", "advice"), [("refStorage", "git refs migrate"), ("relativeWorktrees", "git worktree repair")]
)
def test_a_repository_that_cannot_be_read_gets_advice(lab, extension, advice):
    with open(lab.dir / ".git/config", "a") as config:
        config.write(f"[core]\nrepositoryformatversion = 1\n[extensions]\n{extension} = true\n")
    # libgit2 1.5 leaks its own pattern matches on this path.
    done = lab.run("--max", 1, status=None, env={"ASAN_OPTIONS": "detect_leaks=0"})
    assert done.returncode == 0 or advice in done.stderr  # a later libgit2 reads them


def test_the_best_model_is_the_bests_or_is_absent_with_the_reason(lab):
    model, reason = (lab.results / "tags/text" / name for name in ("best.safetensors", "best.missing.txt"))
    lab.run("--max", 1, real=True)
    baseline = model.read_bytes()
    assert not reason.exists()
    # The stand-in saves no model.
    with LlmServer(ideas("gain=0.5")) as server:
        done = lab.run("--max", 2, "--json", env=server.anthropic_env)
    assert lab.statuses() == ["baseline", "keep"] and not list(lab.results.rglob("*.safetensors"))
    for told in (done.stderr, json.loads(done.stdout)["best_model_missing"], reason.read_text()):
        assert "no best.safetensors for exp1" in told and f"train --rev {lab.rows()[1]['commit']}" in told

    model.write_bytes(baseline)
    lab.run("--max", 2)
    (kept,) = lab.results.rglob("*.safetensors")
    assert kept != model and kept.read_bytes() == baseline


def test_a_kill_while_the_best_changes_loses_no_model(lab):
    model = lab.results / "tags/text/best.safetensors"
    lab.run("--max", 1, real=True)
    saved = model.read_bytes()
    model.rename(lab.results / "experiments/exp0/model-0.safetensors")
    lab.run("--max", 1)
    assert list(lab.results.rglob("*.safetensors")) == [model] and model.read_bytes() == saved


def test_a_proposal_leaves_the_other_settings_as_they_were_written(lab):
    config = lab.dir / "train/config.h"
    written = config.read_text()
    words = ["run", "--dataset", "text", "--seq", 32, "--steps", 1, "--eval-tokens", 64, "--final-seeds", 0]
    words += [*lab.options, *STAND_IN]
    with LlmServer([proposal("gain=0.1", DEPTH=3), proposal("gain=0.1", SOFTCAP="20.0")]) as server:
        lab.program(*words, "--max", 2, env=server.anthropic_env)
        lab.program(*words, "--max", 3, env=server.anthropic_env)
    assert lab.git("show", "refs/autoresearch/text/exp0:train/config.h") == written.strip()
    lab.git("restore", "--source", "autoresearch/text", "train/")
    assert config.read_text() == written.replace("DEPTH AUTO", "DEPTH 3   ").replace("SOFTCAP 15.0", "SOFTCAP 20.0")
    assert [len(record.get("changes", [])) for record in lab.records("experiment")] == [0, 1, 1]
    assert re.search(
        r"^Auto-value: HEAD_DIM=\d+$", lab.git("log", "-1", "autoresearch/text", "--format=%B"), re.MULTILINE
    )

    lab.program(*words, "--max", 1, "--tag", "next", "--rev", "autoresearch/text")
    assert lab.git("diff", "autoresearch/text", "autoresearch/next") == ""
    assert lab.rows()[3]["plan"] == lab.rows()[2]["plan"]


def test_commands_in_a_subfolder_use_the_labs_results(lab):
    below = lab.dir / "notes/today"
    below.mkdir(parents=True)
    run = lab.start("--max", 5, env={"BASELINE": "gate=go"}, cwd=below)
    wait_until(lab.calls)
    lab.program("stop", cwd=lab.dir / "train")
    lab.open_gate("go")
    assert run.wait() == 0
    lab.program("train", *TINY, "--steps", 1, cwd=below)
    assert lab.statuses() == ["baseline", "manual"] and os.listdir(below) == []
    assert "notes" not in lab.git("ls-tree", "autoresearch/text") + lab.git("ls-tree", lab.rows()[1]["commit"])


def test_a_full_temporary_folder_costs_nothing(lab, small_disk):
    fill(small_disk)
    done = lab.run("--max", 2, real=True, env={"TMPDIR": str(small_disk)})
    assert "reached --max: 2 experiments" in done.stdout and "crash" not in lab.statuses()


def test_a_full_disk_is_waited_out_and_blamed_on_no_proposal(lab, small_disk):
    (lab.dir / "results").symlink_to(small_disk)
    with LlmServer(ideas("gain=0.1 gate=go")) as server:
        run = lab.start("--max", 2, env=server.anthropic_env)
        trainer = wait_until(lambda: lab.calls(1))[0]["pid"]
        run.send_signal(signal.SIGSTOP)  # or its heartbeat could free a block for the trainer
        wait_until(lambda: list(lab.results.glob("tags/text/jobs/*/events.jsonl")))
        (events,) = lab.results.glob("tags/text/jobs/*/events.jsonl")
        wait_until(events.read_text)
        events.write_text(events.read_text().ljust(os.statvfs(events).f_bsize, "\n"))  # the summary needs a new block
        fill(small_disk)
        lab.open_gate("go")
        wait_until(lambda: not is_alive(trainer))
        run.send_signal(signal.SIGCONT)
        wait_until(lambda: "waiting up to" in output(lab))
        (small_disk / "filler").unlink()
        assert run.wait() == 0
    assert lab.statuses() == ["baseline", "keep"] and len(lab.calls(1)) == 2
    assert lab.program.json("status")["skipped_lines"] == 0


def test_a_machine_that_compiles_nothing_never_finishes_a_night(lab):
    compiler = lab.home / "cc"
    compiler.write_text(f'#!/bin/sh\ntest -e "$0.broken" && exit 1\nexec {shutil.which("cc")} "$@"\n')
    compiler.chmod(0o755)
    run = lab.start("--max", 3, "--no-sandbox", env={"BASELINE": "gate=go", "AUTORESEARCH_CC": str(compiler)})
    wait_until(lab.calls)
    lab.open_gate("cc.broken")
    lab.open_gate("go")
    wait_until(lambda: "waiting up to" in output(lab))
    lab.program("stop", "--now")
    assert run.wait() == 1 and lab.status()["status"] == lab.records("end")[0]["status"] == "failed"
    assert "no longer compiles" in lab.status()["ending"]


@pytest.mark.parametrize("number", [0, 1])
def test_a_commit_outlives_a_kill_before_its_ref_and_a_gc(lab, number):
    ref = f"refs/autoresearch/text/exp{number}"
    lab.git("update-ref", f"{ref}/in-the-way", "HEAD")  # so the run stops between the journal's line and the ref
    run = lab.start("--max", 2)
    commit = wait_until(lambda: lab.records("experiment")[number:])[0]["commit"]
    run.kill()
    run.wait()
    lab.git("update-ref", "-d", f"{ref}/in-the-way")
    lab.git("gc", "-q", "--prune=now")
    (lab.dir / ".git/refs/autoresearch/text").mkdir(parents=True, exist_ok=True)
    (lab.dir / f".git/refs/autoresearch/text/pending-{commit[:12]}.lock").touch()  # as a kill may leave
    lab.run("--max", 2)
    assert lab.statuses() == ["baseline", "discard"] and lab.git("rev-parse", ref) == commit
    assert "pending" not in lab.git("for-each-ref")


@pytest.mark.parametrize("prefix", ["", "setsid"])
def test_a_trainer_ends_with_its_run_though_the_launcher_does_not_exec(lab, prefix):
    (lab.home / "launch").write_text(f'{prefix} "$@" &\necho $! > "$HOME/trainer"\nwait\n')
    run = lab.start("--max", 1, "--budget", 300, "--launcher", f"sh {lab.home}/launch", real=True)
    wait_until(lambda: any('"step"' in path.read_text() for path in lab.results.glob("tags/*/jobs/*/events.jsonl")))
    trainer = int((lab.home / "trainer").read_text())
    assert is_alive(trainer)
    run.kill()
    try:
        wait_until(lambda: not is_alive(trainer), 30)
    finally:
        if is_alive(trainer):
            os.kill(trainer, signal.SIGKILL)
