"""A night that goes as it should: judging, records, limits and endings."""

import json
import shlex
import subprocess
import threading
from datetime import datetime

import pytest

from tests.agent.lab import ideas, is_alive, wait_until
from tests.support.llm_server import KEY, MODEL, LlmServer, proposal


def test_real_trainings_give_a_keep_and_a_revert(lab):
    replies = [
        proposal("let the head learn", UNEMBEDDING_LR=0.004),
        proposal("freeze the head", UNEMBEDDING_LR=1e-8),
        proposal("explode", UNEMBEDDING_LR=1000, SOFTCAP=1000),
    ]
    options = ["--set", "UNEMBEDDING_LR=1e-5", "--max", 4, "--final-seeds", 2, "--no-early-stop", "--json"]
    with LlmServer(replies) as server:
        summary = json.loads(lab.run(*options, real=True, env=server.anthropic_env).stdout)

    rows = lab.rows()
    assert list(rows[0])[:10] == "exp description val_bpb peak_mem_gb tok_sec mfu steps status notes gpu_name".split()
    assert [(row["exp"], row["status"]) for row in rows] == [
        ("exp0", "baseline"),
        ("exp1", "keep"),
        ("exp2", "discard"),
        ("exp3", "crash"),
    ]
    assert rows[3]["val_bpb"] == "0.000000" and rows[1]["proposer"] == MODEL
    lab.check_branch()
    assert lab.git("log", "-2", "--format=%s", "autoresearch/text") == "exp1: let the head learn\nBase of text"
    assert lab.git("log", "-1", "--format=%s", "refs/autoresearch/text/exp2") == "exp2: freeze the head"
    assert "DEVICE_BATCH_SIZE AUTO" in lab.git("show", "autoresearch/text:train/config.h")
    assert lab.git("status", "--porcelain") == ""

    folder = lab.results / "experiments/exp1"
    assert "+#define UNEMBEDDING_LR 0.004" in (folder / "change.diff").read_text()
    assert f"val_bpb:          {rows[1]['val_bpb']}" in (folder / "train.log").read_text()
    assert json.loads((folder / "curve.json").read_text())["step"] == list(range(6))
    assert (folder / "profile.txt").read_text().splitlines()[-1].strip() in server.prompts[-1]

    # The record is enough to get the score again, and the one model that is kept is the winner.
    again = ["--dataset", "text", "--eval-tokens", 512]
    retrained = lab.program.json("train", "--rev", "autoresearch/text", "--seq", 32, "--steps", 6, *again)
    (model,) = lab.results.rglob("*.safetensors")
    assert f"{retrained['val_bpb']:.6f}" == rows[1]["val_bpb"] and retrained["plan_hash"].startswith(rows[1]["plan"])
    assert lab.program.json("eval", model, *again)["val_bpb"] == pytest.approx(summary["best_bpb"], abs=2e-6)
    assert (lab.rows()[-1]["exp"], lab.rows()[-1]["status"]) == ("exp4", "manual")
    assert summary["final"]["seeds"] == 2 and summary["final"]["gain"] > 0
    assert (summary["total"], summary["kept"], summary["discarded"], summary["crashes"]) == (4, 1, 1, 1)


def test_without_an_llm_the_tuner_searches(lab):
    lab.fix_shape()
    done = lab.run("--max", 3, real=True)
    assert "tuner" in done.stdout and "repeated text" not in done.stdout
    assert [row["proposer"] for row in lab.rows()] == ["", "optimiser", "optimiser"]
    assert all(record["changes"] for record in lab.records("experiment")[1:])


def test_repeated_text_is_warned_of_once(lab):
    assert lab.run("--max", 3, "--judge", "strict", env={"EVERYONE": "epoch=2"}).stdout.count("repeated text") == 1


def test_close_wins_are_confirmed_before_the_branch_moves(lab):
    script = ideas("gain=-0.01", "luck=-0.001,0.001", "gain=0.003", "gain=0.05")
    with LlmServer(script) as server:
        lab.run("--max", 5, env=server.anthropic_env)
    rows = lab.rows()
    assert [(row["status"], row["notes"].split(":")[0], row["trainings"]) for row in rows[1:]] == [
        ("discard", "no better", "1"),
        ("discard", "not confirmed", "2"),
        ("keep", "confirmed win", "2"),
        ("keep", "clear win", "1"),
    ]
    fresh = [call["seed"] for call in lab.calls() if call["seed"] != 42]
    assert len(fresh) == len(set(fresh)) >= 4
    lab.check_branch()


def test_the_strict_rule_keeps_any_lower_score(lab):
    with LlmServer(ideas("gain=0.000001", "gain=0")) as server:
        lab.run("--max", 3, "--judge", "strict", env=server.anthropic_env)
    assert lab.statuses() == ["baseline", "keep", "discard"] and len(lab.calls()) == 3


def test_an_equal_score_is_kept_only_from_a_simpler_plan(lab):
    with LlmServer([proposal("larger", MLP_RATIO=6), proposal("smaller gain=0.00001", MLP_RATIO=2)]) as server:
        lab.run("--max", 3, env=server.anthropic_env)
    assert lab.statuses() == ["baseline", "discard", "keep"] and "simpler" in lab.rows()[2]["notes"]


def test_the_final_check_uses_fresh_seeds_and_held_out_rows(lab):
    with LlmServer(ideas("gain=0.02 luck=0,0.001,0.002,0.003")) as server:
        done = lab.run(
            "--max", 2, "--judge", "strict", "--final-seeds", 3, env=server.anthropic_env | {"BASELINE": "luck=0"}
        )
        search, final = lab.calls()[:2], lab.calls()[2:]
        assert [(call["exp"], call["split"]) for call in final] == [(0, "heldout"), (1, "heldout")] * 3
        assert {call["split"] for call in search} <= {"val", None}
        assert len({call["seed"] for call in final} - {42}) == 3
        # The gains are 0.019, 0.018 and 0.017, and t is 4.303.
        assert "held-out gain: 0.018000 (95% interval 0.015516 to 0.020484, 3 seeds): confirmed" in done.stdout
        lab.run("--max", 2, "--final-seeds", 3, env=server.anthropic_env)
    assert len(lab.calls()) == 8 and lab.status()["final"]["gain"] == pytest.approx(0.018)


def test_the_next_proposal_is_asked_for_during_training(lab):
    with LlmServer([proposal("gain=0.1 gate=asked", MATRIX_LR=0.02), proposal("next", SOFTCAP=20)]) as server:
        run = lab.start("--max", 3, "--judge", "strict", env=server.anthropic_env)
        wait_until(lambda: len(lab.records("proposal")) == 2)
        assert lab.statuses() == ["baseline"] and "gate=asked" in server.prompts[1]
        lab.open_gate("asked")
        assert run.wait() == 0 and len(server.requests) == 2
    config = lab.git("show", "refs/autoresearch/text/exp2:train/config.h")
    assert "MATRIX_LR 0.02 " in config and "SOFTCAP 20" in config


def test_a_wait_for_the_llm_is_spent_on_measuring_noise(lab):
    released = threading.Event()
    with LlmServer([lambda _: released.wait(120) and ideas("gain=0.1")[0]]) as server:
        run = lab.start("--max", 2, env=server.anthropic_env)
        wait_until(lambda: lab.status().get("noise"))
        released.set()
        assert run.wait() == 0
    assert [call["exp"] for call in lab.calls()] == [0, 0, 0, 1]


def test_a_hopeless_training_is_stopped_early_unless_that_is_turned_off(lab):
    usual = [f"curve={i / 100} gain={-i / 300}" for i in range(1, 7)]
    with LlmServer(ideas(*usual, "curve=3 do=hang", "curve=3 wait=0.3 gain=-1")) as server:
        env = server.anthropic_env | {"BASELINE": "curve=0"}
        done = lab.run("--max", 8, "--llm-share", 1, env=env)
        assert "Proposals come from" in done.stdout and "with the tuner" not in done.stdout
        assert lab.statuses()[-1] == "early_stop" and not is_alive(lab.calls()[-1]["pid"])
        lab.run("--max", 9, "--llm-share", 1, "--no-early-stop", env=env)
    assert lab.statuses()[-1] == "discard" and lab.rows()[-2]["val_bpb"] == "0.000000"


def test_max_dollars_ends_the_run_and_holds_over_resumes(lab):
    with LlmServer(ideas(*"abcdef")) as server:
        for _ in range(2):
            assert "reached --max-dollars" in lab.run("--max-dollars", 0.05, env=server.anthropic_env).stdout
            assert len(server.requests) == 2 and len(lab.rows()) == 3
    status = lab.status()
    assert (status["dollars"], status["input_tokens"], status["status"]) == (pytest.approx(0.06), 20000, "finished")


def test_max_hours_ends_the_run_and_holds_over_resumes(lab):
    assert "reached --max-hours" in lab.run("--max-hours", 1.5 / 3600, env={"EVERYONE": "wait=0.3"}).stdout
    count = len(lab.rows())
    assert 1 <= count <= 5
    lab.run("--max-hours", 0.5 / 3600)
    assert len(lab.rows()) == count


def test_on_finish_gets_the_summary_and_no_key(lab):
    command = f"cat > {shlex.quote(str(lab.home))}/summary.json; env > {shlex.quote(str(lab.home))}/env.txt"
    with LlmServer(ideas("gain=-1")) as server:
        lab.run("--max", 2, "--on-finish", command, env=server.anthropic_env)
    summary = json.loads((lab.home / "summary.json").read_text())
    assert (summary["total"], summary["best_bpb"], summary["status"], summary["alive"]) == (2, 1, "finished", False)
    assert KEY not in (lab.home / "env.txt").read_text()

    lab.run("--tag", "bad", "--on-finish", command, env={"BASELINE": "do=crash"}, status=1)
    assert json.loads((lab.home / "summary.json").read_text())["status"] == "failed"
    assert "--on-finish command" in lab.run("--max", 2, "--on-finish", "exit 3").stderr


def test_detach_heartbeat_and_stop(lab):
    with LlmServer(ideas("gain=0.1 gate=go", "never trained")) as server:
        lab.run("--detach", "--judge", "strict", "--final-seeds", 2, env=server.anthropic_env)
        try:
            wait_until(lambda: lab.status()["status"] == "training" and len(lab.records("proposal")) == 2)
            first = lab.status()
            assert is_alive(first["pid"]) and first["alive"]
            expected = {"experiment": 1, "dataset": "text", "model": MODEL, "best_bpb": 1, "total": 1, "kept": 0}
            assert expected.items() <= first.items()
            datetime.strptime(first["started_at"], "%Y-%m-%dT%H:%M:%SZ")
            wait_until(lambda: lab.status()["last_updated"] > first["last_updated"])
            assert "after its current experiment" in lab.program("stop").stdout
            lab.open_gate("go")
            wait_until(lambda: not is_alive(first["pid"]))
        finally:
            lab.program("stop", "--now", "--wait", status=None)
        assert lab.statuses() == ["baseline", "keep"] and len(lab.calls()) == 2
        assert (lab.status()["alive"], lab.status()["status"]) == (False, "stopped")
        assert "exp1: keep" in (lab.results / "tags/text/activity.log").read_text()
        assert "no run is going" in lab.program("stop", status=1).stderr

        # What was paid for is not asked for again.
        lab.run("--max", 3, env=server.anthropic_env)
        assert lab.rows()[2]["description"] == "never trained" and len(server.requests) == 2


def test_stop_now_kills_the_training(lab):
    run = lab.start(env={"BASELINE": "do=hang"})
    trainer = wait_until(lab.calls)[0]["pid"]
    lab.program("stop", "--tag", "other", status=1)
    lab.program("stop", "--now", "--wait")
    assert run.wait() == 0 and not is_alive(trainer) and lab.rows() == []


def test_a_flood_of_output_is_cut(lab):
    lab.run("--max", 1, env={"BASELINE": "noisy_log=100000"})
    assert "bytes left out" in (lab.results / "experiments/exp0/train.log").read_text()
    assert (lab.results / "experiments/exp0/train.log").stat().st_size < 17000
    assert not list((lab.results / "tags/text/jobs").iterdir())


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["--tag", "../up"], 2, "cannot name a branch"),
        (["--final-seeds", 1], 2, "use 2 or more"),
        (["--slurm-option=--qos=low"], 2, "needs --executor slurm"),
        (["--set", "DEPHT=3"], None, "DEPTH"),
        (["--detach", "--set", "KV_GROUP=7"], 1, "head"),
        (["--rev", "nowhere"], None, "nowhere"),
    ],
)
def test_bad_options_are_refused_before_anything_is_recorded(lab, words, status, message):
    done = lab.run("--max", 1, *words, status=status)
    assert done.returncode != 0 and message in done.stderr
    assert not (lab.results / "journal.jsonl").exists() and "autoresearch/" not in lab.git("for-each-ref")


def test_outside_a_repository_it_says_to_init(lab):
    assert "autoresearch init" in lab.run(cwd=lab.home, status=1).stderr


def test_a_lab_within_a_repository_with_no_commits(lab):
    top = lab.home / "project"
    (top / "deep/lab").mkdir(parents=True)
    subprocess.run(["git", "init", "-q", top], env=lab.program.env, check=True)
    lab.run("--max", 1, real=True, cwd=top / "deep/lab")
    lab.dir = top
    assert lab.git("ls-tree", "-r", "--name-only", "autoresearch/text").split() == [
        "deep/lab/train/config.h",
        "deep/lab/train/model.c",
    ]
    assert lab.git("status", "--porcelain") == ""
