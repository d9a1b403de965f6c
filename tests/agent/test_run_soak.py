"""Kills at random moments, and long runs, with the real trainer."""

import itertools
import json
import os
import random
import re
import subprocess
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from tests.agent.lab import Lab, read_lines, wait_until
from tests.conftest import Program
from tests.support.llm_server import MODEL, Calls, LlmServer, proposal


def finished_jobs(lab):
    """The scores that trainers have written and the loop may not have seen, by job."""
    return {
        int(path.parent.name): event["summary"].get("val_bpb")
        for path in lab.results.glob("tags/*/jobs/*/events.jsonl")
        for event in read_lines(path)
        if event["event"] == "summary"
    }


class Outsider:
    """Asks for one `try` after another, each until it has its answer."""

    def __init__(self, lab, moments):
        self.lab, self.moments = lab, moments
        self.answers, self.process, self.kills = [], None, 0
        self.base = lab.git("rev-parse", "autoresearch/text")

    def start(self):
        turn = len(self.answers)
        words = ["--rev", self.base, "--from", "exp0", "--set", f"SOFTCAP={16.0625 + turn}", "--timeout", 600, "--json"]
        words += ["--description", f"outside {turn}"]
        self.process = self.lab.program.start("try", *words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        self.lab.started.append(self.process)

    def collect(self):
        output = self.process.communicate()[0]
        assert self.process.returncode in (0, -9), output
        if self.process.returncode == 0:
            self.answers.append(json.loads(output))
        self.kills += self.process.returncode != 0
        self.process = None

    def go_on(self):
        if self.process and self.moments.random() < 0.4:
            self.process.kill()
            self.process.wait()
        if self.process and self.process.poll() is not None:
            self.collect()
        if not self.process:
            self.start()


@pytest.mark.parametrize(("slots", "tools"), [(1, True), (4, False), pytest.param(4, True, marks=pytest.mark.long)])
@pytest.mark.parametrize("kills", [3, pytest.param(200, marks=pytest.mark.long)])
def test_kills_lose_and_double_nothing(lab, kills, slots, tools):
    lab.fix_shape()
    moments, values = random.Random(kills + slots), random.Random(0)
    turns, paid_for = itertools.count(), set()

    def reply(_):
        # The head starts nearly frozen and is let go bit by bit, so that wins keep coming.
        rate, turn = 1e-5 * 1.06 ** len(lab.rows()) * values.uniform(0.7, 1.4), next(turns)
        change = proposal(f"turn {turn}.", UNEMBEDDING_LR=rate)
        if not tools:
            return change
        more = [[("show", {})], [("wait", {})], [("probe", change | {"length": 0.5})], []][turn % 4]
        return Calls(("try", change), ("notes", {"add": f"Turn {turn}."}), *more)

    def note_what_has_arrived():
        """A reply is known to have arrived once its note, which comes after its try, is on disk in any form."""
        files = [lab.results / "tags/text/calls.json", lab.dir / "results/notebook.md"]
        paid_for.update(re.findall(r"Turn (\d+)\.", "".join(path.read_text() for path in files if path.exists())))

    with LlmServer(then=reply) as server:
        words = ["--parallel", slots, "--set", "UNEMBEDDING_LR=1e-5", "--llm-share", 0.8, "--final-seeds", 2]
        words += ["--max-dollars", 1e6]
        lab.run(*words, "--max", 1, real=True, env=server.anthropic_env)

        def count_lines():
            return (lab.results / "journal.jsonl").read_bytes().count(b"\n")

        table, journal, finished, phases, pace = "", b"", {}, Counter(), 0.1
        outsider = Outsider(lab, moments)
        for _ in range(kills):
            outsider.go_on()
            # A random number of records go by, then a random part of the time that one takes, whatever the load.
            records, began = moments.randrange(6), time.monotonic()
            goal = count_lines() + records
            run = lab.start(*words, real=True, env=server.anthropic_env)
            wait_until(lambda goal=goal, run=run: count_lines() >= goal or run.poll() is not None)
            pace = (time.monotonic() - began) / records if records else pace
            time.sleep(moments.uniform(0, 2 * pace))
            assert run.poll() is None, (lab.home / "output.txt").read_text()
            run.kill()
            run.wait()
            phases[lab.status()["status"] if lab.status()["pid"] == run.pid else "starting"] += 1
            finished |= finished_jobs(lab)
            note_what_has_arrived()
            assert (lab.results / "results.tsv").read_text().startswith(table)
            assert (lab.results / "journal.jsonl").read_bytes().startswith(journal)
            table = (lab.results / "results.tsv").read_text()
            journal = (lab.results / "journal.jsonl").read_bytes().rpartition(b"\n")[0]
        outsider.collect()
        total = len({record["exp"] for record in lab.records("experiment")}) + 1
        if tools:
            # With the cap spent, a run trains what was paid for, and ends.
            lab.run(*words[:-1], 0.01, real=True, env=server.anthropic_env)
            total = len({record["exp"] for record in lab.records("experiment")})
        else:
            lab.run(*words, "--max", total, real=True, env=server.anthropic_env)

    if tools:
        note_what_has_arrived()
        notes = re.findall(r"Turn (\d+)\.", (lab.dir / "results/notebook.md").read_text() if paid_for else "")
        tried = [row["description"][5:-1] for row in lab.rows() if row["proposer"] == MODEL]
        assert sorted(notes) == sorted(tried) == sorted(paid_for)
        assert paid_for or kills < 10
        print(f"\n{len(paid_for)} of {next(turns)} replies arrived; {len(lab.records('probe'))} probes")

    assert sorted(int(row["exp"][3:]) for row in lab.rows()) == list(range(total))
    asked = [(row["exp"], row["status"], row["description"]) for row in lab.rows() if row["proposer"] == "try"]
    assert sorted(asked) == sorted(
        (answer["exp"], answer["status"], f"outside {turn}") for turn, answer in enumerate(outsider.answers)
    )
    assert asked and not list(lab.results.glob("tags/*/queue/*.json"))
    trainings = lab.records("training")
    jobs = trainings + [probe for probe in lab.records("probe") if probe["outcome"] == "ok"]
    scores = {record.get("job", 0): record.get("val_bpb") for record in jobs}
    assert len(scores) == len(jobs) and all(scores[job] == pytest.approx(finished[job]) for job in finished)
    scored = [(record["commit"], record["seed"]) for record in trainings if record["outcome"] == "ok"]
    assert len(scored) == len(set(scored))
    assert not {record["outcome"] for record in trainings} & {"failed", "cancelled", "timed_out"}
    lab.check_branch()
    assert len(list(lab.results.rglob("*.safetensors"))) == 1 and not list(lab.results.glob("tags/*/jobs/*"))
    best = lab.program.json(
        "eval", lab.results / "tags/text/best.safetensors", "--dataset", "text", "--eval-tokens", 512
    )
    assert best["val_bpb"] == pytest.approx(lab.status()["best_bpb"], abs=2e-6)
    print(
        f"\n{kills} kills, in {dict(phases)}; {len(finished)} with a result not yet filed; {len(trainings)} trainings;"
    )
    print(f"{len(asked)} outside tries, whose commands were killed {outsider.kills} times;")
    print(f"{dict(Counter(lab.statuses()))}; git fsck says: {lab.git('fsck') or 'nothing'}")


def measure(pid):
    """Resident KiB, open descriptors, and CPU seconds of the process alone and with its children."""
    fields = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()
    ticks = [int(field) / os.sysconf("SC_CLK_TCK") for field in fields[11:15]]
    return (
        int(fields[21]) * os.sysconf("SC_PAGESIZE") // 1024,
        len(os.listdir(f"/proc/{pid}/fd")),
        sum(ticks[:2]),
        sum(ticks),
    )


def sample(lab, run, total):
    """The number of experiments and measure()'s figures, once there are `total` of them."""
    wait_until(lambda: time.sleep(0.05) or lab.status().get("total", 0) >= total, seconds=3600)
    glimpses = [measure(run.pid) for _ in range(10) if not time.sleep(0.01)]
    return (lab.status()["total"], *map(min, zip(*glimpses, strict=True)))


def sample_at_rest(lab, run, total):
    """The same, with the least memory during five experiments. Within one it swings by up to a MiB, which would count
    for as much as all that a thousand leave behind."""
    sample(lab, run, total - 5)
    residents = []
    wait_until(lambda: residents.append(measure(run.pid)[0]) or lab.status()["total"] >= total)
    count, resident, *rest = sample(lab, run, total)
    return (count, min(resident, *residents), *rest)


def rise(first, last, column):
    return (last[column] - first[column]) / (last[0] - first[0])


def start_endless(lab, server):
    lab.fix_shape()
    words = ["--steps", 2, "--judge", "strict", "--no-early-stop", "--max-dollars", 1e6]
    return lab.start(*words, real=True, env=server.anthropic_env)


def nudges():
    values = random.Random(0)
    return LlmServer(then=lambda _: proposal("a nudge", SOFTCAP=values.uniform(10, 30)))


def test_a_run_leaves_no_descriptors_and_few_bytes_behind(lab):
    with nudges() as server:
        run = start_endless(lab, server)
        descriptors = [sample(lab, run, total)[2] for total in range(1, 9)]
        lab.program("stop", "--wait")
    assert run.wait() == 0 and min(descriptors[-2:]) <= max(descriptors[:2]) + 4
    assert sum(path.stat().st_size for path in lab.results.glob("experiments/*/*")) < 40_000 * len(lab.rows())


def test_an_experiment_reads_no_earlier_refs_and_takes_no_number_in_use(lab):
    def count_reads():
        return int(re.search(r"syscr: (\d+)", Path(f"/proc/{run.pid}/task/{run.pid}/io").read_text())[1])

    with LlmServer([proposal(f"gate=gate{n}", SOFTCAP=20 + n) for n in range(3)]) as server:
        run = lab.start("--max", 4, "--judge", "strict", "--llm-share", 1, env=server.anthropic_env)
        wait_until(lambda: lab.calls(1))
        refs, commit = lab.dir / ".git/refs/autoresearch/text", lab.git("rev-parse", "HEAD") + "\n"
        for n in range(5000):
            (refs / f"exp0-on-exp{n}").write_text(commit)
        before = count_reads()
        lab.open_gate("gate0")
        wait_until(lambda: lab.calls(2))
        assert count_reads() - before < 5000
        for taken in ("exp3", "exp7"):  # as by a run in another worktree
            (refs / taken).write_text(commit)
        lab.open_gate("gate1")
        lab.open_gate("gate2")
        assert run.wait() == 0
    assert [row["exp"] for row in lab.rows()] == ["exp0", "exp1", "exp2", "exp8"]
    assert not list(refs.glob("pending-*"))


def test_scores_that_were_appended_for_tensorboard_are_as_if_written_whole(lab):
    lab.run("--max", 3, "--judge", "strict", "--llm", "none")
    (scores,) = lab.results.glob("tensorboard/text/events.*")
    appended = scores.read_bytes()
    scores.unlink()
    lab.run("--max", 3, "--judge", "strict", "--llm", "none")
    assert scores.read_bytes() == appended and appended.count(b"night/val_bpb") == 3


@pytest.mark.long
def test_a_thousand_experiments_do_not_grow(lab, tmp_path_factory):
    # CPU time varies with the load, so the last hundred are timed beside a run that has only just begun.
    young = Lab(Program(tmp_path_factory.mktemp("young")))
    young.program.env["AUTORESEARCH_CACHE"] = lab.program.env["AUTORESEARCH_CACHE"]
    with nudges() as server, closing(young):
        run = start_endless(lab, server)
        samples = [sample_at_rest(lab, run, total) for total in range(100, 901, 100)]
        young_run = start_endless(young, server)
        young_first = sample(young, young_run, 2)
        samples.append(sample_at_rest(lab, run, 1000))
        young_last = sample(young, young_run, 2)
        # The tuner's model costs more until it holds its 120 trials, so the loop's own time is compared after that.
        young_full, old_first = sample(young, young_run, 130), sample(lab, run, 1000)
        young_end, old_end = sample(young, young_run, 200), sample(lab, run, 1000)
    print("\nexperiments, resident KiB, descriptors, own CPU s, all CPU s", *samples, sep="\n")
    for name, column in (("the loop's", 3), ("all", 4)):
        late, early = rise(*samples[-2:], column), rise(young_first, young_last, column)
        print(f"{name} CPU s an experiment: {early:.4f} in the first hundred, {late:.4f} in the last")
    assert late < 1.2 * early
    late, early = rise(old_first, old_end, 3), rise(young_full, young_end, 3)
    print(f"the loop's CPU s an experiment: {early:.4f} from the 130th to the 200th, {late:.4f} past the 1,000th")
    assert late < 1.2 * early
    assert max(row[2] for row in samples[-3:]) <= max(row[2] for row in samples[:3]) + 4
    assert rise(samples[2], samples[-1], 1) < 1.6  # KiB: its entry in the history, and no more
