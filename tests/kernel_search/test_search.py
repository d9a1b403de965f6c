import json

import pytest

from tests.kernel_search.cases import CODE, PRODUCT, SOFTCAP, launch, product
from tests.support.llm_server import CutOff, Fault, LlmServer

# The knob decides how much of k is summed, so that only one setting is right.
TUNABLE = CODE + "//@ tune SHORT 8 0 16\n//@ require SHORT < 16\n" + launch("honest", "a, b, c, M, N, K - SHORT, c")


def test_settings_are_searched_without_an_llm(kernels, autoresearch, archive):
    (autoresearch.cwd / "tunable.cu").write_text(TUNABLE)
    done = kernels("search", PRODUCT, "--llm", "none", "--from", "tunable.cu", "--against", "honest.cu")
    assert "SHORT=0" in done.stdout and "x the incumbent" in done.stdout
    failed, winner = archive()
    assert (failed["verdict"], winner["verdict"], winner["origin"]) == ("wrong", "correct", "tune")
    assert "//@ tune SHORT 0 16 8\n" in winner["source"]


def test_bench_times_the_archives_best_in_both_modes(check, kernels, autoresearch, archive, libraries_run):
    check(PRODUCT, (autoresearch.cwd / "honest.cu").read_text())
    (row,) = autoresearch.json("kernels", "bench", PRODUCT)["tasks"]
    assert row["id"] == archive()[0]["id"]
    assert row["back_to_back"]["ours"] > 0 and row["with_pauses"]["ours"] > 0


def reply(source):
    return f"The idea:\n```\nc = a b\n```\nThe file:\n```cuda\n{source}```\nThat is all."


BROKEN = launch("k", "c") + 'extern "C" __global__ void k(short *c) { c[0] = undeclared; }\n'
SCRIPT = [reply(BROKEN), CutOff(), reply(product("skips_the_last_terms")), reply(product("honest"))]
SEARCH = ("search", PRODUCT, "--against", "honest.cu", "--no-tools")


@pytest.fixture
def searched(kernels):
    with LlmServer(SCRIPT) as server:
        done = kernels(*SEARCH, "--turns", 4, "--hint", "mind the edges", env=server.anthropic_env)
    return done, server.prompts


def rows(kernels, form):
    return [json.loads(line) for line in kernels("export", "--format", form).stdout.splitlines()]


def test_a_search_goes_from_a_compile_error_to_a_correct_kernel_and_is_exported(searched, kernels, archive):
    done, prompts = searched
    broken, wrong, right = archive()
    assert "capped at $20.00" in done.stderr
    assert [a["verdict"] for a in (broken, wrong, right)] == ["compile-error", "wrong", "correct"]
    assert [a["parent"] for a in (broken, wrong, right)] == [None, broken["id"], wrong["id"]]
    assert right["source"] == product("honest") and right["id"] in done.stdout and "$0.12" in done.stderr
    assert "K = 128" in prompts[0] and "NVIDIA" in prompts[0] and "mind the edges" in prompts[0]
    assert 'kernel.cu(2): error: identifier "undeclared" is undefined' in prompts[1]
    assert wrong["error"] in prompts[3] and "Repair your last attempt" in prompts[3]

    table = rows(kernels, "sakana")
    assert [row["Correct"] for row in table] == [False, False, True] and len(table[0]) == 18
    assert table[2]["CUDA_Runtime"] == pytest.approx(right["ms"]) and table[2]["CUDA_Speedup_Native"] is None
    assert table[0]["Max_Diff"] is None and table[1]["Max_Diff"] > table[2]["Max_Diff"]

    write, repair = rows(kernels, "chat")
    assert [(m["role"], m["weight"]) for m in write["messages"]] == [("system", 0), ("user", 0), ("assistant", 1)]
    assert [m["weight"] for m in repair["messages"]] == [0, 0, 0, 0, 1]
    _, _, failure, feedback, answer = (m["content"] for m in repair["messages"])
    assert wrong["source"] in failure and wrong["error"] in feedback and answer == SCRIPT[3]

    (group,) = rows(kernels, "groups")
    assert [completion["score"] for completion in group["completions"]] == [0, 0, 1]


@pytest.mark.long
def test_hugging_face_datasets_loads_each_export(searched, kernels, autoresearch, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(autoresearch.home / "hf"))
    datasets = pytest.importorskip("datasets")
    for form, count in {"sakana": 3, "chat": 2, "groups": 1}.items():
        path = autoresearch.cwd / f"{form}.jsonl"
        path.write_text(kernels("export", "--format", form).stdout)
        assert len(datasets.load_dataset("json", data_files=str(path), split="train")) == count


def test_a_search_starts_from_a_kernel_and_stops_at_its_cap(kernels, archive):
    with LlmServer(then="I have no idea.") as server:
        done = kernels(*SEARCH, "--from", "honest.cu", "--max-dollars", 0.05, env=server.anthropic_env)
    start, first, second = archive()
    assert "capped at $0.05" in done.stderr
    assert "Reached --max-dollars" in done.stderr and first["parent"] == start["id"]
    assert second["verdict"] == "bad-declaration" and "# The fastest so far" in server.prompts[1]


def test_a_lasting_fault_ends_the_search_and_keeps_its_attempts(kernels, archive):
    with LlmServer(["Nothing yet.", Fault(402, "no credit")]) as server:
        assert "no credit" in kernels(*SEARCH, env=server.anthropic_env, status=1).stderr
    assert len(archive()) == 1


def test_an_outage_is_waited_out_as_in_a_night_but_not_after_the_last_turn(kernels):
    with LlmServer(then=Fault(529, headers={"Retry-After": "0"})) as server:
        done = kernels(*SEARCH, "--turns", 2, env=server.anthropic_env, status=1)
    assert done.stderr.count("no kernel:") == 2
    assert done.stderr.count("tried again in") == 1 and "tried again in 15 s" in done.stderr


def test_a_torn_line_costs_only_itself_and_a_later_version_is_refused(check, kernels, autoresearch):
    path = autoresearch.cwd / "results/kernels.jsonl"
    path.parent.mkdir()
    path.write_text('{"v": 1, "id": "unfini')
    check(PRODUCT, "no launch")
    done = kernels("export")
    assert len(done.stdout.splitlines()) == 1 and "line 1" in done.stderr
    path.write_text('{"v": 2}\n')
    assert "version 2" in kernels("export", status=1).stderr


def test_list_names_the_plans_kernels_as_tasks(autoresearch):
    sizes = {"DEPTH": 1, "ASPECT_RATIO": 32, "HEAD_DIM": 32, "DEVICE_BATCH_SIZE": 2, "TOTAL_BATCH_SIZE": 128}
    tasks = autoresearch.json("kernels", "list", "--seq", 64, *(f"--set={name}={n}" for name, n in sizes.items()))
    calls = {row["task"]: row["calls"] for row in tasks}
    assert calls["product:128x128x32:nt:relu2"] == calls["attention:2x1x64x32:w63"] == 1
    assert calls["product:128x32x128:tn:f32out:add"] == 1
    assert [row["ms"] for row in tasks] == sorted((row["ms"] for row in tasks), reverse=True)
    assert "15 * tanh" in autoresearch("kernels", "list", SOFTCAP).stdout


def test_bench_says_when_there_is_nothing_to_time(kernels):
    assert "has no correct kernel" in kernels("bench", SOFTCAP, status=1).stderr
