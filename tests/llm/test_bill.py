"""What a run spends on its LLM is counted and capped, whatever the service does."""

import threading

import pytest

from tests.support.llm_server import KEY, MODEL, Fault, LlmServer, Reply, proposal

FASTER = proposal("faster", MATRIX_LR=0.05)
PRICES = ("--input-price", 0, "--output-price", 100, "--reply-tokens", 10_000)  # $1 for a reply at its longest


def run(lab, experiments, *words, **options):
    return lab.run("--max", experiments, "--judge", "strict", *words, **options).stdout


def test_a_paid_model_has_a_cap_by_default_which_holds_over_resumes(lab):
    dear = {"usage": {"input_tokens": 1_000_000, "output_tokens": 1_000_000}}  # $12
    with LlmServer(Reply(proposal("next", SOFTCAP=20 + i), dear) for i in range(9)) as server:
        for spent in ("0.00", "24.00"):
            output = lab.run("--judge", "strict", env=server.anthropic_env).stdout
            assert f"capped at $20.00 (--max-dollars), of which ${spent} is spent" in output
            assert "reached --max-dollars" in output and len(server.requests) == 2
    assert "reached --max:" in run(lab, 4, "--llm", "none")


@pytest.mark.parametrize(
    "step",
    [
        Reply("no proposal", {"usage": None}),
        Reply("no proposal", {"usage": {"prompt_tokens": 9000, "completion_tokens": 0}}, whole=True),
        Reply(FASTER, events=2),
        Fault(0),
    ],
    ids=["no usage", "half the usage", "broken stream", "no response"],
)
def test_repairs_and_retries_count_at_their_worst_and_stop_at_the_cap(lab, step):
    with LlmServer(then=step) as server:
        output = run(lab, 9, *PRICES, "--max-dollars", 1.5, env=server.openai_env)
    assert "reached --max-dollars" in output and "the most that it may have cost: $1.00" in output
    assert (len(server.requests), lab.status()["requests"], lab.status()["dollars"]) == (2, 2, pytest.approx(2))


def test_a_request_that_is_turned_away_is_free_and_one_that_fails_is_not(lab):
    soon = {"retry-after-ms": "1"}
    with LlmServer([Fault(429, headers=soon), Fault(529, headers=soon), FASTER, Fault(500, headers=soon)]) as server:
        run(lab, 2, env=server.anthropic_env)
        assert (lab.status()["requests"], lab.status()["dollars"]) == (3, pytest.approx(0.03))
        run(lab, 3, env=server.anthropic_env)
    assert lab.status()["dollars"] > 0.03 + len(server.prompts[3]) / 3 * 2e-6


@pytest.mark.parametrize("end", ["kill", "terminate"])
def test_a_request_in_flight_at_the_end_counts_once(lab, end):
    asked, released = threading.Event(), threading.Event()
    with LlmServer([lambda _: asked.set() or (released.wait(120) and FASTER)]) as server:
        process = lab.start(*PRICES, env=server.openai_env)
        assert asked.wait(120)
        getattr(process, end)()
        process.wait()
        released.set()
        for _ in range(2):
            assert "reached --max-dollars" in run(lab, 9, *PRICES, "--max-dollars", 1, env=server.openai_env)
    assert (len(server.requests), lab.status()["dollars"]) == (1, pytest.approx(1))


def test_the_check_counts_and_is_not_made_past_the_cap(lab):
    with LlmServer(then="ready", models=None) as server:
        for _ in range(3):
            run(lab, 1, "--max-dollars", 0.05, env=server.anthropic_env)
    assert (len(server.requests), lab.status()["dollars"]) == (2, pytest.approx(0.06))


ASSUMED = 10_000 * 15e-6 + 1_000 * 75e-6


@pytest.mark.parametrize(
    ("model", "key", "listing", "dollars"),
    [
        ("m", None, {}, 0),
        ("gpt-oss:20b", None, {"owned_by": "library"}, 0),
        ("m", KEY, {"owned_by": "vllm"}, 0),
        ("m", KEY, {}, ASSUMED),
        ("m", None, {"owned_by": "openai"}, ASSUMED),
        ("gpt-5", None, {}, ASSUMED),
        ("gpt-oss:120b-cloud", None, {"owned_by": "library"}, ASSUMED),
        (MODEL, None, {}, 0.03),
        ("m", None, {"pricing": {"prompt": "0.000001", "completion": "0.000004"}}, 0.014),
    ],
)
def test_only_a_model_that_runs_here_is_free(lab, model, key, listing, dollars):
    with LlmServer([FASTER], key=key, models=[model], listing=listing) as server:
        output = run(lab, 2, env=server.openai_env if key else {"OPENAI_BASE_URL": server.url})
    assert lab.status()["dollars"] == pytest.approx(dollars)
    assert ("capped at $20" in output, "are unknown" in output) == (dollars > 0, dollars == ASSUMED)


def test_a_server_that_seemed_free_is_capped_once_it_reports_a_cost(lab):
    with LlmServer(then=Reply(FASTER, {"usage": {"cost": 25}}), key=None, models=["m"]) as server:
        assert "reached --max-dollars" in run(lab, 9, "--base-url", server.url)
    assert len(server.requests) == 1


def test_each_kind_of_usage_is_billed(lab):
    tokens = {"prompt_tokens": 10_000, "completion_tokens": 100}
    cases = [
        (tokens | {"cost": 0.05, "is_byok": True, "cost_details": {"upstream_inference_cost": 1.5}}, 1.55),
        (tokens | {"cost": 0.05, "is_byok": True}, 0.05 + 0.011),
        (tokens | {"cost": 0.5, "is_byok": False, "cost_details": {"upstream_inference_cost": 0.5}}, 0.5),
        (tokens | {"total_tokens": 15_000}, 0.01 + 0.05),
        (tokens | {"prompt_tokens_details": {"cache_write_tokens": 8_000}}, 0.002 + 0.01 + 0.001),
    ]
    script = [Reply(proposal("next", SOFTCAP=20 + i), {"usage": usage}) for i, (usage, _) in enumerate(cases)]
    with LlmServer(script, models=["m"]) as server:
        run(lab, 1 + len(cases), "--input-price", 1, "--output-price", 10, env=server.openai_env)
    assert [record["dollars"] for record in lab.records("proposal")] == pytest.approx([cost for _, cost in cases])
