"""Scores meet only those of the same data, card, build and promoted kernels."""

import json
import shutil

import pytest

from tests.agent.lab import TINY, ideas, is_alive, wait_until
from tests.support.linux import no_confinement, no_landlock_or_right_to_mount
from tests.support.llm_server import LlmServer, proposal


def rewrite_journal(lab, change):
    path = lab.results / "journal.jsonl"
    records = [json.loads(line) for line in path.read_text().splitlines()]
    for record in records:
        change(record)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    (lab.results / "results.tsv").unlink()


@pytest.mark.parametrize("change", ["build=new", "promotions=abc"])
def test_a_change_in_mid_run_has_the_best_measured_again(lab, change):
    """The change is worth 0.1 to every plan, and makes trainings slower."""
    name = change.split("=")[0]
    before = {"build": "stand-in", "promotions": ""}[name]
    baseline = f"{name}={before},{change.split('=')[1]} luck=0,-0.1 rate=1000,500"
    with LlmServer(ideas(f"gain=0.05 {change} rate=500")) as server:
        done = lab.run("--max", 2, "--budget", 1, env=server.anthropic_env | {"BASELINE": baseline})
    assert "changed, so earlier scores no longer compare" in done.stdout and "slow" not in done.stdout
    assert lab.statuses() == ["baseline", "discard"] and "0.050000 higher" in lab.rows()[1]["notes"]
    assert lab.status()["best_bpb"] == lab.status()["baseline_bpb"] == 0.9


def test_only_a_large_model_has_to_reach_the_best_to_be_saved(lab):
    replies = [proposal("gain=-0.1", MATRIX_LR=0.03), proposal("gain=-0.1", BIGRAM_ROWS=4_000_000)]
    with LlmServer(replies) as server:
        lab.run("--max", 3, "--judge", "strict", env=server.anthropic_env)
    assert [call["save_below"] for call in lab.calls()] == [None, None, "1"]


def test_models_that_use_different_kernels_of_one_set_compare(lab):
    with LlmServer(ideas("gain=0.05 kernels=k2")) as server:
        env = server.anthropic_env | {"EVERYONE": "promotions=abc", "BASELINE": "kernels=k1"}
        lab.run("--max", 2, "--judge", "strict", env=env)
    assert lab.statuses() == ["baseline", "keep"] and len(lab.calls()) == 2


def test_conditions_that_keep_changing_end_in_a_verdict(lab):
    with LlmServer(ideas("gain=0.05 promotions=abc")) as server:
        lab.run("--max", 2, env=server.anthropic_env)
    assert lab.statuses() == ["baseline", "discard"] and "keep changing" in lab.rows()[1]["notes"]


@pytest.mark.parametrize("key", ["build", "chip"])
def test_after_a_resume_elsewhere_no_old_figure_is_used(lab, key):
    with LlmServer(ideas("gain=0.1234 luck=0,0.5", "gain=-0.0321")) as server:
        lab.run("--max", 3, env=server.anthropic_env)
    assert lab.statuses() == ["baseline", "keep", "discard"] and lab.status()["noise"]
    rewrite_journal(lab, lambda record: record["kind"] in ("start", "training") and record.update({key: "old"}))
    begun = len(lab.calls())

    with LlmServer([proposal("gain=0.2", SOFTCAP=20)]) as server:
        done = lab.run("--max", 4, "--judge", "strict", env=server.anthropic_env)
    assert [(call["exp"], call["seed"]) for call in lab.calls()[begun : begun + 1]] == [(1, 42)]
    assert "1.376600" in server.prompts[0] and "from 1 trials" in server.prompts[0]
    assert not any(old in server.prompts[0] for old in ("0.876600", "0.908700", "1.000000", "+0.0321", "-0.1234"))
    assert lab.statuses()[-1] == "keep" and lab.records("verdict")[-1]["gain"] == pytest.approx(0.7)
    assert lab.status()["baseline_bpb"] is None and "(baseline 1.0" not in done.stdout
    assert lab.status()["noise"] is None


def test_a_best_that_no_longer_trains_ends_the_run_and_can_be_resumed(lab):
    lab.run("--max", 1)
    rewrite_journal(lab, lambda record: record.pop("build", None))
    assert "nothing to compare with" in lab.run("--max", 2, env={"BASELINE": "do=diverge"}, status=1).stderr
    assert lab.statuses() == ["baseline"]
    lab.run("--max", 2, "--judge", "strict")
    assert len(lab.rows()) == 2


def test_early_stopping_uses_only_a_curve_of_the_same_conditions(lab):
    script = ideas(*["curve=3 do=pause wait=0.3 promotions=abc gain=-1"] * 2)
    script.append(proposal("curve=9 do=pause wait=20 promotions=abc", SOFTCAP=20))
    with LlmServer(script) as server:
        lab.run("--max", 4, env=server.anthropic_env | {"BASELINE": "curve=0,3 promotions=,abc"})
    assert lab.statuses() == ["baseline", "discard", "discard", "early_stop"]


def test_a_final_check_of_another_build_is_made_again(lab):
    options = ["--max", 2, "--judge", "strict", "--final-seeds", 2]
    with LlmServer(ideas("gain=0.02")) as server:
        lab.run(*options, env=server.anthropic_env)
    rewrite_journal(lab, lambda record: "build" in record and record.update(build="old"))
    for _ in range(2):
        lab.run(*options, env={"BASELINE": "luck=-0.03"})
        assert len(lab.calls()) == 10 and lab.status()["final"]["gain"] == pytest.approx(-0.01)


def test_a_tag_keeps_its_data_when_the_dataset_is_replaced(lab):
    cache = lab.home / "own-cache"
    shutil.copytree(lab.program.env["AUTORESEARCH_CACHE"], cache, symlinks=True)
    lab.program.env["AUTORESEARCH_CACHE"] = str(cache)
    lab.run("--max", 1, real=True)
    (lab.home / "other").mkdir()
    for i in range(80):
        (lab.home / f"other/{i}.txt").write_text(" ".join(str((i + 3) ** 3 * k % 9973) for k in range(200)))
    lab.program("prepare", "text", "--from", lab.home / "other", "--vocab", 288, "--replace")

    with LlmServer([proposal("next to nothing", SOFTCAP=15.001)]) as server:
        lab.run("--max", 2, "--judge", "strict", real=True, env=server.anthropic_env)
    first, second = (float(row["val_bpb"]) for row in lab.rows())
    assert second == pytest.approx(first, rel=0.01)
    lab.run("--max", 1, "--tag", "new", real=True)
    old, resumed, new = (record["dataset_hash"] for record in lab.records("start"))
    assert old == resumed != new


def test_a_manual_run_says_when_it_does_not_compare_with_the_last(lab):
    def train(*options):
        return lab.program("train", *TINY, *options).stderr

    assert "compare" not in train("--steps", 2) + train("--steps", 2, "--set", "SOFTCAP=20", "--seed", 7)
    rewrite_journal(lab, lambda record: record.update(dataset_hash="0" * 64, promotions="abc"))
    changes = "the dataset's content, the protocol and the promoted kernels changed"
    assert f"exp1's, as {changes}" in train("--steps", 3) and changes in lab.rows()[-1]["notes"]


def test_a_run_in_a_subfolder_is_the_labs(lab):
    config = lab.dir / "train/config.h"
    config.write_text(config.read_text() + "#define MINE 1\n")
    (lab.dir / "program.md").write_text("Try the heron first.\n")
    folder = lab.dir / "notes/deep"
    folder.mkdir(parents=True)
    with LlmServer(ideas("another rate")) as server:
        lab.run("--max", 2, "--judge", "strict", real=True, cwd=folder, env=server.anthropic_env)
    assert len(lab.rows()) == 2 and float(lab.rows()[1]["val_bpb"]) > 0 and not list(folder.iterdir())
    assert "MINE" in lab.git("show", "autoresearch/text:train/config.h")
    assert "heron" in json.dumps(server.requests, default=str)
    assert "notes" not in lab.git("ls-tree", "-r", "--name-only", "autoresearch/text")


def test_the_user_is_told_at_the_start_that_only_values_may_change(lab):
    with LlmServer([]) as server:
        done = lab.run("--max", 1, "--detach", env=server.anthropic_env, preexec_fn=no_confinement)
        wait_until(lambda: not is_alive(lab.status()["pid"]))
        assert "only the values of settings" in done.stdout and "no Landlock" in done.stdout
        free = lab.run("--max", 1, "--no-sandbox", env=server.anthropic_env, preexec_fn=no_confinement)
        assert "only the values of settings" not in free.stdout


def test_without_landlock_an_llms_code_is_trained_in_a_namespace(lab):
    options = {"preexec_fn": no_landlock_or_right_to_mount}
    if not lab.program.json("hardware", **options)["sandbox"]:
        pytest.skip("this kernel offers no namespaces")
    secret = lab.home / "secret.h"
    secret.write_text("#error made_up_secret\n")
    prying = proposal("prying", edits=[('#include "ops.h"', f'#include "ops.h"\n#include "{secret}"')])
    honest = proposal("honest", edits=[("head_loss(m, ", "(head_loss)(m, ")], SOFTCAP=21)
    with LlmServer([prying, honest]) as server:
        done = lab.run("--max", 2, "--judge", "strict", real=True, env=server.anthropic_env, **options)
    assert "only the values of settings" not in done.stdout
    assert lab.rows()[1]["description"] == "honest" and float(lab.rows()[1]["val_bpb"]) > 0
    said = json.dumps(server.requests, default=str)
    assert "secret.h: No such file" in said and "made_up_secret" not in said
