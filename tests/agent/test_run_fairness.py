"""No gain is kept or confirmed through a failure that was left out, a lucky rerun or a slow card."""

import pytest

from tests.agent.lab import ideas
from tests.support.llm_server import LlmServer, proposal

FINAL = ["--max", 2, "--judge", "strict", "--final-seeds", 3]


@pytest.mark.parametrize("failure", ["diverge", "crash", "overrun"])
def test_a_winner_that_fails_on_a_final_seed_is_not_confirmed(lab, failure):
    with LlmServer(ideas(f"gain=0.2 do=score,score,{failure},score")) as server:
        for _ in range(2):
            done = lab.run(*FINAL, env=server.anthropic_env)
            assert "not confirmed; the winner failed on 1 of 3 seeds" in done.stdout and len(lab.calls(1)) == 4
    final = lab.status()["final"]
    assert (final["seeds"], final["winner_failures"], final["low"]) == (3, 1, 0)


def test_a_resume_with_fewer_seeds_does_not_drop_the_one_that_failed(lab):
    with LlmServer(ideas("gain=0.2 do=score,score,score,diverge,score")) as server:
        lab.run(*FINAL, env=server.anthropic_env)
    journal = lab.results / "journal.jsonl"
    journal.write_text("".join(journal.read_text().splitlines(keepends=True)[:-2]))
    assert not lab.records("final")
    assert "failed on 1 of 3 seeds" in lab.run("--max", 2, "--final-seeds", 2).stdout


def test_a_final_training_that_is_killed_from_outside_is_run_again(lab):
    with LlmServer(ideas("gain=0.2 do=score,killed,score")) as server:
        assert "3 seeds): confirmed" in lab.run(*FINAL, env=server.anthropic_env).stdout


def test_kills_from_outside_leave_the_final_check_open(lab):
    with LlmServer(ideas("gain=0.2 do=score,killed,killed,killed,killed,score")) as server:
        assert "no result" in lab.run(*FINAL, env=server.anthropic_env, status=1).stderr
    assert not lab.records("final") and "3 seeds): confirmed" in lab.run(*FINAL).stdout


def test_the_final_check_uses_the_nights_noise(lab):
    """The final seeds agree exactly, on a gain far below the noise that the baseline's seeds showed."""
    with LlmServer(ideas("gain=0.001 luck=-0.5,0")) as server:
        done = lab.run("--max", 2, "--final-seeds", 3, env=server.anthropic_env | {"BASELINE": "luck=0,0.01,-0.01,0"})
    final = lab.status()["final"]
    assert "not confirmed" in done.stdout and (final["gain"], final["freedom"]) == (pytest.approx(0.001), 4)
    assert final["high"] == pytest.approx(0.001 + 2.776 * (0.0002 / 4 * 2 / 3) ** 0.5, rel=1e-3)


@pytest.mark.parametrize(
    "orders",
    [
        "gain=0.003 do=score,crash,score",
        "gain=0.003 do=score,overrun,score",
        "gain=0.1 rate=500 do=score,diverge,score",
        "rate=600,590 luck=-0.1,0.01",
    ],
)
def test_a_candidate_does_not_get_the_better_of_two_tries(lab, orders):
    with LlmServer(ideas(orders)) as server:
        lab.run("--max", 2, "--budget", 1, env=server.anthropic_env)
    assert lab.statuses() == ["baseline", "discard"]


def test_a_slow_baseline_is_found_by_its_own_seeds(lab):
    with LlmServer([proposal("gain=-0.001", MLP_RATIO=6)]) as server:
        lab.run("--max", 2, "--budget", 1, env=server.anthropic_env | {"BASELINE": "rate=600,1000 luck=0.03,0"})
    assert lab.statuses() == ["baseline", "discard"] and "no better: 0.001000" in lab.rows()[1]["notes"]


def test_slow_seeds_of_the_best_do_not_lower_the_bar(lab):
    with LlmServer(ideas("luck=-0.0001,0.001,0.0005")) as server:
        baseline = "rate=1000,500,400,300,200 luck=0,0.3"
        lab.run("--max", 2, "--budget", 1, env=server.anthropic_env | {"BASELINE": baseline})
    assert lab.statuses() == ["baseline", "discard"] and lab.status()["noise"] < 0.01


@pytest.mark.parametrize(("luck", "status"), [("0,0.04,-0.04,0", "discard"), ("0,0.001,-0.001,0", "early_stop")])
def test_early_stopping_measures_the_noise_and_allows_for_it(lab, luck, status):
    behind = "curve=0.3 gain=-0.1 do=pause wait="
    with LlmServer(ideas(f"{behind}0.5", f"{behind}{20 if status == 'early_stop' else 0.5}")) as server:
        lab.run("--max", 3, "--judge", "strict", env=server.anthropic_env | {"BASELINE": f"curve=0 luck={luck}"})
    assert lab.statuses() == ["baseline", "discard", status] and len(lab.calls(0)) == 3
