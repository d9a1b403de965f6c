"""The researcher's commands: alone, beside a run, and under an outside agent."""

import html
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.agent.lab import STAND_IN, TINY_MODEL, is_alive, read_lines, wait_until

PROTOCOL = ["--dataset", "text", "--seq", 32, "--eval-tokens", 512, "--steps", 8]
AGENT = shlex.join([sys.executable, "-I", "-S", str(Path(__file__).with_name("stand_in_agent.py"))])


def set_value(lab, name, value):
    config = lab.dir / "train/config.h"
    config.write_text(re.sub(rf"(#define {name}) \S+", rf"\g<1> {value}", config.read_text()))


@pytest.fixture
def tiny(lab):
    """A lab whose last commit is a tiny model."""
    for assignment in [*TINY_MODEL[1::2], "UNEMBEDDING_LR=1e-5"]:
        set_value(lab, *assignment.split("="))
    lab.fix_shape()
    lab.git("commit", "-qam", "tiny")
    return lab


def attempt(lab, description, *words):
    return lab.program.json("try", *PROTOCOL, *STAND_IN, "--judge", "strict", "--description", description, *words)


def start_attempt(lab, description, *words):
    words = ["try", *STAND_IN, "--json", "--description", description, *words]
    lab.started.append(lab.program.start(*words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL))
    return lab.started[-1]


def queued(lab):
    return list(lab.results.glob("tags/text/queue/*.json"))


def test_a_night_by_commands_with_real_trainings(tiny):
    lab, model = tiny, tiny.dir / "train/model.c"
    head = lab.git("rev-parse", "HEAD")
    assert lab.program.json("check", *PROTOCOL)["params"] > 0 and not lab.results.exists()
    set_value(lab, "UNEMBEDDING_LR", 0.004)
    model.write_text("// a remark\n" + model.read_text() + "// and another")
    edited = lab.git("diff")
    first = lab.program.json("try", *PROTOCOL, "--judge", "strict", "--description", "<b>learn\x1b[2J")
    assert (first["exp"], first["status"], first["best"]) == ("exp1", "keep", "exp1")
    assert first["change"] == pytest.approx(first["val_bpb"] - float(lab.rows()[0]["val_bpb"]), abs=2e-6)
    assert (lab.git("diff"), lab.git("diff", "--cached"), lab.git("rev-parse", "HEAD")) == (edited, "", head)
    assert lab.git("diff", "autoresearch/text") == ""
    lab.check_branch()

    # The tag remembers its protocol. A probe's figure is that of a training of its length.
    probe = lab.program.json("try", "--probe", "--length", 0.5, "--description", "p", "--set", "UNEMBEDDING_LR=0.008")
    short = lab.program.json("train", *PROTOCOL, "--steps", 4, "--set", "UNEMBEDDING_LR=0.008", "--no-record")
    assert probe["val_bpb"] == pytest.approx(short["val_bpb"], abs=2e-6) and probe["steps"] == 4
    sweep = lab.program.json("sweep", "UNEMBEDDING_LR=0.004,0.008", "--length", 0.5)
    assert [row["change"] for row in sweep["values"]] == [0, probe["change"]]
    assert len(lab.records("probe")) == 2 and len(lab.rows()) == 2

    second = lab.program.json("try", "--description", "faster", "--set", "UNEMBEDDING_LR=0.008", "--set", "SOFTCAP=30")
    assert second["status"] == "keep"
    lab.git(*shlex.split(second["restore_best"])[1:])
    assert lab.program.json("check")["repeats"] == "exp2"

    shown = lab.program("show", "exp1").stdout
    assert "+#define UNEMBEDDING_LR 0.004" in shown and "\x1b" not in shown and "profile:" in shown
    norms, log = shown.split("\ndiagnostics:")[1].split("\nlog:")
    assert "*.mlp.up" in norms and "\n  block0 " in norms
    assert "mlp.up" not in log and "bytes left out" not in log and "val_bpb:" in log
    assert all({"loss", "parent_loss"} <= set(point) for point in lab.program.json("show", "1")["curve"])

    # All that is left of exp1 is its remarks, and without exp2 the model is exp1's.
    worth = {row["exp"]: row["worth"] for row in lab.program.json("ablate")["keeps"]}
    assert worth["exp1"] == 0 and worth["exp2"] > 0
    lab.program("notes", "--add", "<script>the head must learn (exp1)")
    summary = lab.program.json("finish", "--final-seeds", 2)
    page = (lab.dir / summary["report"]).read_text()
    assert summary["final"]["winner"] == 2 and "<script>the head" in html.unescape(page)
    assert "<script>the head" not in page and "<b>learn" not in page
    assert page.index("What was learned") < page.index("each kept change is worth") < page.index("Best val_bpb")


def test_mistakes_are_named_and_cost_nothing(tiny):
    lab = tiny
    assert attempt(lab, "as it is")["status"] == "baseline"

    def refusal(*words):
        done = lab.program(*words, "--json", status=None)
        assert done.returncode != 0 and json.loads(done.stdout)["status"] == "error"
        return done.stderr

    assert "--description" in refusal("try")
    assert "has the protocol" in refusal("try", "--description", "x", "--steps", 9)
    assert "no exp7" in refusal("show", "exp7") and "no exp7" in refusal("try", "--description", "x", "--from", 7)
    assert "MATRIX_LR" in refusal("sweep", "MATRIX_RL=1,2")
    (lab.dir / "train/model.c").write_text("nonsense \x1b[2J")
    assert "model.c" in (text := refusal("try", "--description", "x")) and "\x1b" not in text
    assert len(lab.calls()) == 1 and not queued(lab)


def test_a_try_joins_a_run_and_outlives_kills_of_both(tiny):
    lab = tiny
    attempt(lab, "as it is")
    words = ["run", *PROTOCOL, *STAND_IN, "--llm", "none", "--judge", "strict", "--final-seeds", 0, "--max", 4]
    first = start_attempt(lab, "gain=0.1 gate=one", "--set", "MATRIX_LR=0.031")
    wait_until(lambda: lab.calls(1))
    second = start_attempt(lab, "gain=0.1 gate=two", "--set", "SOFTCAP=21")
    wait_until(lambda: queued(lab))
    second.kill()
    run = lab.program.start(*words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    lab.started.append(run)
    assert "waiting for another" in str(run.stderr.readline())
    lab.open_gate("one")
    assert json.loads(first.communicate()[0])["status"] == "keep"

    # The run takes up what the killed command asked for, on the new best.
    wait_until(lambda: lab.calls(2))
    again = start_attempt(lab, "gain=0.1 gate=two", "--set", "SOFTCAP=21")
    run.kill()
    wait_until(lambda: len(lab.calls(2)) == 2)
    lab.open_gate("two")
    answer = json.loads(again.communicate()[0])
    assert (answer["exp"], answer["status"], answer["parent"]) == ("exp2", "keep", "exp1")
    assert answer["changes"].startswith("SOFTCAP") and "MATRIX_LR" not in answer["changes"]
    assert attempt(lab, "once more", "--set", "SOFTCAP=21")["repeat"]
    assert lab.statuses() == ["baseline", "keep", "keep"] and not queued(lab)
    lab.check_branch()


def test_show_tells_speed_from_learning(tiny):
    tiny.program.env["BASELINE"] = "curve=0"
    words = ["try", *PROTOCOL[:-2], "--budget", 1, *STAND_IN, "--no-early-stop", "--description"]
    slower = tiny.program.json(*words, "gain=-0.05 rate=500 curve=0", "--set", "DEPTH=2")
    # The stand-in's loss is 3 + 5 / step, which at step 50 falls by 3.2% for each e-fold.
    assert slower["speed_ratio"] == 0.5 and slower["estimated_from_speed"] == pytest.approx(0.032 * 0.693, rel=0.15)
    assert slower["estimated_from_speed"] + slower["estimated_from_learning"] == pytest.approx(0.05, abs=2e-6)


def test_a_stopped_try_can_be_trained_to_its_end(tiny):
    tiny.program.env["BASELINE"] = "curve=0"
    orders = "curve=3 do=pause wait=0.5 gain=0.1"
    words = ["try", *PROTOCOL, *STAND_IN, "--judge", "strict", "--set", "DEPTH=2", "--description", orders]
    stopped = tiny.program.json(*words)
    assert (stopped["status"], stopped["val_bpb"]) == ("early_stop", None) and "--no-early-stop" in stopped["to_finish"]
    assert tiny.program.json(*words)["repeat"]
    assert tiny.program.json("check", "--rev", "exp1")["repeats"] == "exp1"
    for repeat in (False, True):
        again = tiny.program.json(*words, "--no-early-stop")
        assert (again["exp"], again["status"], again["repeat"]) == ("exp2", "keep", repeat)


@pytest.mark.parametrize(("orders", "status"), [("gain=0.1", "keep"), ("luck=-0.1,0.01", "discard")])
def test_a_loser_gets_one_more_trial_which_fresh_seeds_decide(tiny, orders, status):
    attempt(tiny, "gain=-0.1", "--set", "DEPTH=2")
    assert "--again" in attempt(tiny, orders, "--set", "DEPTH=2")["note"]
    for repeat in (False, True):
        again = attempt(tiny, orders, "--set", "DEPTH=2", "--again")
        assert (again["exp"], again["status"], again["repeat"]) == ("exp2", status, repeat)
    assert "no third" in again["note"]
    assert [record["purpose"] for record in tiny.records("training") if record["exp"] == 2] == ["score", "confirm"]


def test_uneven_speeds_and_the_two_changes_are_told_apart(tiny):
    tiny.program.env["BASELINE"] = "luck=0,-0.02,-0.01 rate=1000,1000,1500"
    words = ["try", *PROTOCOL[:-2], "--budget", 1, *STAND_IN, "--set", "DEPTH=2", "--description", "gain=0.001"]
    tried = tiny.program.json(*words)
    assert tried["change"] < 0 < tried["judged_change"] and "1000 to 1500" in tried["warning"]
    assert tiny.program.json("show", "exp0")["log"].count("===") == 2
    later = tiny.program.json("try", *STAND_IN, "--set", "DEPTH=3", "--description", "gain=-0.1")
    assert not later.get("warning")


def test_what_a_training_prints_stays_text(tiny):
    forged = r"do=crash say=\x1b[2J\nstatus:\x20keep\n<script>alert(1)</script>\x1b]0;title\x07"
    tried = tiny.program("try", *PROTOCOL, *STAND_IN, "--set", "DEPTH=2", "--description", forged)
    shown = tiny.program("show", "exp1").stdout
    assert "\n  status: keep" in shown and "\nstatus: keep" not in shown + tried.stdout
    page = (tiny.dir / tiny.program.json("finish")["report"]).read_text()
    assert not {"\x1b", "\x07"} & set(tried.stdout + tried.stderr + shown + page) and "<script>alert" not in page


def test_an_outside_agent_is_restarted_and_dies_with_the_run(tiny):
    lab = tiny
    run = lab.start("--agent", AGENT, "--judge", "strict", env={"OPENAI_API_KEY": "made-up"})
    wait_until(lambda: len(read_lines(lab.home / "starts.jsonl")) == 2)
    wait_until(lambda: {"try", "optimiser"} <= {row["proposer"] for row in lab.rows()})
    first, second = read_lines(lab.home / "starts.jsonl")
    assert (
        "autoresearch try" in first["prompt"]
        and "OPENAI_API_KEY" not in first["names"]
        and not is_alive(first["child"])
    )
    assert "was a keep" in lab.program.json("notes")["text"]
    assert "thinking" in (log := (lab.results / "tags/text/agent.log").read_text()) and "\x1b" not in log
    run.kill()
    wait_until(lambda: not is_alive(second["pid"]) and not is_alive(second["child"]))
    stray = lab.program("sweep", "SOFTCAP=9", env={"AUTORESEARCH_AGENT_TAG": "text"}, status=None)
    assert "is not running" in stray.stderr


def test_a_failing_agent_is_given_up_and_a_limit_ends_a_silent_one(tiny):
    said = tiny.run("--agent", "exit 7", "--agent-restarts", 1, "--max", 2).stdout
    assert "stopped 2 times in a row" in said and len(tiny.rows()) == 2
    tiny.run("--agent", "echo $$ > ~/pid; exec sleep 600", "--max", 3)
    assert not is_alive(int((tiny.home / "pid").read_text())) and len(tiny.rows()) == 3


def test_a_night_with_hours_left_ablates_its_keeps(tiny):
    attempt(tiny, "gain=0.1", "--set", "UNEMBEDDING_LR=0.004")
    attempt(tiny, "gain=0.2", "--set", "UNEMBEDDING_LR=0.004", "--set", "SOFTCAP=21")
    words = ["run", *PROTOCOL, *STAND_IN, "--llm", "none", "--final-seeds", 2, "--max", 3]
    tiny.program(*words)
    assert not tiny.records("probe")
    tiny.program(*words, "--max-hours", 1)
    assert [probe["description"] for probe in tiny.records("probe")] == [
        "exp2",
        "exp2 without exp2",
        "exp2 without exp1",
    ]
    assert [row["worth"] for row in tiny.program.json("ablate")["keeps"]] == [0.2, 0.1]
    assert "+0.1" in (tiny.results / "report.html").read_text().split('id="worth"')[1]


def test_a_full_probe_is_not_held_against_the_luck_of_a_keep(tiny):
    def probe(description):
        return attempt(tiny, description, "--probe", "--length", 1, "--set", "SOFTCAP=21")

    kept = attempt(tiny, "gain=0.1 luck=-0.05,0", "--set", "UNEMBEDDING_LR=0.004")
    assert (kept["status"], kept["val_bpb"]) == ("keep", 0.85)
    same = probe("exp1")  # which the stand-in scores as exp1 without its luck
    assert (same["parent_val_bpb"], same["change"]) == (0.9, 0)
    seeds = [record["seed"] for record in tiny.records("probe")]
    assert len(seeds) == 2 and seeds[0] == seeds[1] not in {record["seed"] for record in tiny.records("training")}


def test_a_diff_is_shown_with_the_values_that_were_trained(lab):
    attempt(lab, "deeper", "--set", "DEPTH=3")
    depth = lab.program.json("hardware")["suggested"]["DEPTH"]
    diff = lab.program.json("show", "exp1")["diff"]
    assert re.search(rf"^-#define DEPTH {depth}\b.*\n\+#define DEPTH 3\b", diff, re.MULTILINE)
    assert not re.search(r"#define \w+ AUTO", diff)
    lab.git("apply", "--check", str(lab.results / "experiments/exp1/change.diff"))


def test_the_notebook_loses_no_edit_and_is_bounded(lab):
    notes, path = lab.program.json, lab.dir / "results/notebook.md"
    version = notes("notes", "--section", "Plan", "--add", "go deeper")["version"]
    writers = [lab.program.start("notes", "--add", f"belief {i}", stdout=subprocess.DEVNULL) for i in [*range(6), 0]]
    assert [writer.wait() for writer in writers] == [0] * 7
    beliefs, plan = path.read_text().split("## Plan")
    assert sorted(re.findall(r"belief (\d)", beliefs)) == list("012345") and plan == "\n\ngo deeper\n"

    (lab.home / "new.md").write_text("# Mine\n")
    stale = lab.program("notes", "--write", lab.home / "new.md", "--version", version, status=None)
    assert "has changed" in stale.stderr
    path.write_bytes((path.read_text() + "the user's caf\u00e9\n").replace("\n", "\r\n").encode("utf-16"))
    text = notes("notes", "--find", "go deeper", "--replace", "go wider")["text"]
    assert text.endswith("go wider\nthe user's caf\u00e9\n")
    assert "the limit is 16384" in lab.program("notes", "--add", "x" * 17000, status=None).stderr
    notes("notes", "--write", lab.home / "new.md", "--version", notes("notes")["version"])
    assert path.read_text() == "# Mine\n" and lab.git("status", "--porcelain") == ""
    assert text in [kept.read_text() for kept in lab.dir.glob("results/.notebook/*.md")]
    path.write_text("long " * 9000)
    assert len(notes("notes")["text"]) < 16500


def test_init_points_coding_agents_to_the_guide_and_keeps_their_files(lab):
    assert "AGENTS.md" in (lab.dir / "CLAUDE.md").read_text()
    for command in set(re.findall(r"autoresearch ([a-z]+)", (lab.dir / "AGENTS.md").read_text())):
        lab.program(command, "--help")
    (lab.dir / "AGENTS.md").write_text("mine")
    lab.program("init")
    assert (lab.dir / "AGENTS.md").read_text() == "mine"


def test_the_list_of_examples_shows_how_to_apply_one(lab):
    steps = re.findall(r"^    autoresearch (.*)", lab.program("ops", "examples").stdout, re.M)
    assert [step.split()[0] for step in steps] == ["ops", "try", "ops"]
    for step, changed in [(steps[0], True), (steps[2], False)]:
        ours, git = (part.split() for part in step.split("|"))
        subprocess.run(git, input=lab.program(*ours).stdout, text=True, cwd=lab.dir, check=True)
        assert bool(lab.git("diff")) == changed
