"""`autoresearch run` against a service that misbehaves."""

import json
import socket
import subprocess
import time

import pytest

from tests.support.llm_server import KEY, CutOff, Fault, LlmServer, Refusal, proposal

INCLUDE = '#include "config.h"'
FASTER = proposal("faster", MATRIX_LR=0.05)
SLOWER = proposal("slower", MATRIX_LR=0.03)


def run(lab, experiments, *words, **options):
    done = lab.run("--max", experiments, "--judge", "strict", *words, **options)
    return done.stdout + done.stderr


def proposed(lab, column):
    return [row[column] for row in lab.rows()[1:]]


def test_the_request_has_everything_and_only_what_the_service_takes(lab):
    def steer(request):
        (lab.dir / "program.md").write_bytes("Try “rope” next.\r\n".encode("utf-16"))
        return FASTER

    with LlmServer([steer, SLOWER]) as server:
        run(lab, 3, "--effort", "low", env=server.anthropic_env)
    first, second = server.prompts
    for words in (
        "# Research brief",
        "Tensor attention(",
        "void build(Model *m)\n{",
        "#define MATRIX_LR",
        "exp0 baseline",
    ):
        assert words in first
    assert "Try “rope” next.\n" in second and "# Research brief" not in second
    body = server.requests[0].body
    assert body["system"][0]["cache_control"] == {"type": "ephemeral", "ttl": "1h"}
    assert body["output_config"]["effort"] == "low"
    assert "try" in [tool["name"] for tool in body["tools"]] and "format" not in body["output_config"]
    headers = server.requests[0].headers
    assert (headers["authorization"], headers["anthropic-version"]) == (f"Bearer {KEY}", "2026-10-21")
    assert "x-api-key" not in headers and body["stream"]
    assert proposed(lab, "description") == ["faster", "slower"]
    status = lab.status()
    assert (status["input_tokens"], status["output_tokens"], status["dollars"]) == (20_000, 2_000, pytest.approx(0.06))


def test_a_brief_that_is_not_utf8_is_refused(lab):
    (lab.dir / "program.md").write_bytes("Try “rope” next.\n".encode("cp1252"))
    with LlmServer([FASTER]) as server:
        message = run(lab, 2, env=server.anthropic_env, status=1)
    assert "program.md: line 1: byte 0x93 is not valid UTF-8" in message and not server.prompts


def test_a_rejected_proposal_is_repaired_without_training(lab):
    broken = proposal("broken", edits=[(INCLUDE, INCLUDE + "\nint x8 = x9;")]) | {"wish": "a convolution"}
    script = ["Try a higher rate.", broken, FASTER, proposal("misspelt", MATRIX_RL=1), CutOff(), SLOWER]
    with LlmServer(script) as server:
        run(lab, 3, env=server.openai_env)
    reasons = [prompt.rpartition("# It was rejected")[2] for prompt in server.prompts]
    assert "not JSON" in reasons[1]
    assert "x9" in reasons[2] and "undeclared" in reasons[2]
    assert "MATRIX_RL" in reasons[4] and "MATRIX_LR" in reasons[4]
    assert "shorter" in reasons[5]
    assert server.requests[2].body["response_format"]["json_schema"]["strict"]
    assert proposed(lab, "description") == ["faster", "slower"]
    assert lab.records("experiment")[1]["wish"] == "a convolution"


def test_the_tuner_steps_in_for_useless_replies(lab):
    with LlmServer(then=proposal("nothing")) as server:
        output = run(lab, 2, env=server.anthropic_env)
    assert len(server.requests) == 3 and "changes nothing" in output
    assert proposed(lab, "proposer") == ["optimiser"]


def test_passing_faults_are_retried_after_the_time_asked_for(lab):
    script = [Fault(0), Fault(429, headers={"Retry-After": "1"}), Fault(529, headers={"retry-after-ms": "1"}), FASTER]
    with LlmServer(script) as server:
        run(lab, 2, env=server.anthropic_env)
    assert server.requests[2].time - server.requests[1].time >= 1
    assert proposed(lab, "description") == ["faster"]


@pytest.mark.parametrize(
    ("fault", "requests", "words"),
    [
        (Fault(503, "down", {"retry-after-ms": "1"}), 5, "tried again in 15 s: 127.0.0.1: HTTP 503: down"),
        (Fault(429, headers={"Retry-After": "7200"}), 1, "tried again in 7200 s"),
        (Fault(400, "Your credit balance is too low"), 1, "will not be asked again"),
        (Fault(404), 1, "unknown or retired"),
    ],
)
def test_the_tuner_carries_on_without_the_service(lab, fault, requests, words):
    with LlmServer(then=fault) as server:
        assert words in run(lab, 2, env=server.anthropic_env)
    assert len(server.requests) == requests
    assert proposed(lab, "proposer") == ["optimiser"]


def test_a_silent_service_is_given_up_on(lab):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/v1"
        assert "timed out" in run(lab, 2, "--base-url", url, "--model", "m", "--llm-timeout", 0.1)
    assert proposed(lab, "proposer") == ["optimiser"]


def test_a_model_that_keeps_refusing_is_asked_no_more(lab):
    with LlmServer(then=Refusal("frontier_llm")) as server:
        output = run(lab, 5, env=server.anthropic_env)
    assert len(server.requests) == 3
    assert "category: frontier_llm" in output and "will not be asked again" in output
    assert proposed(lab, "proposer") == ["optimiser"] * 4


@pytest.mark.parametrize("change", [{"ANTHROPIC_API_KEY": "wrong-key"}, {"CLAUDE_MODEL": "claude-sonnet-4-20250514"}])
def test_a_bad_key_or_model_is_found_before_the_baseline(lab, change):
    with LlmServer() as server:
        output = run(lab, 2, env=server.anthropic_env | change, status=1)
    assert "HTTP 40" in output and not (lab.results / "experiments").exists()


def test_the_request_adapts_to_what_the_server_objects_to(lab):
    objections = ["Use 'max_completion_tokens' instead", "response_format is not supported", "exceeds the context size"]
    with LlmServer([*(Fault(400, text) for text in ["m does not support tools", *objections]), FASTER]) as server:
        assert "history is now held to" in run(lab, 2, env=server.openai_env)
    assert set(server.requests[-1].body) == {"model", "messages", "max_completion_tokens", "stream", "stream_options"}
    assert proposed(lab, "description") == ["faster"]


def test_a_prompt_cut_in_silence_is_noticed(lab):
    body = {"choices": [{"message": {"content": json.dumps(FASTER)}}], "usage": {"prompt_tokens": 2050}}
    with LlmServer([Fault(200, body=body)]) as server:
        assert "counted only 2050 tokens" in run(lab, 2, env=server.openai_env)


def test_a_model_on_this_machine_is_not_asked_during_a_timed_training(lab):
    seen = []

    def reply(_):
        before = len(lab.rows()), len(lab.calls())
        time.sleep(0 if seen else 2.5)  # an idle slot would begin to measure the noise
        seen.append((before[0], len(lab.calls()) - before[1]))
        return proposal("gain=-1 wait=0.5", SOFTCAP=20 + len(seen))

    with LlmServer(then=reply, key=None, models=["m"]) as server:
        lab.run("--max", 3, "--budget", 1, "--base-url", server.url)
    assert seen == [(1, 0), (2, 0)]


def test_the_llm_opens_and_then_shares_the_trials(lab):
    with LlmServer(proposal("next", ADAM_BETA1=0.7 + i / 100) for i in range(9)) as server:
        run(lab, 9, env=server.anthropic_env)
    assert [name == "optimiser" for name in proposed(lab, "proposer")] == [False] * 6 + [True, False]


def test_no_key_is_recorded_even_if_the_service_echoes_it(lab):
    echo = proposal(f"use {KEY}", edits=[(INCLUDE, f"{INCLUDE} // {KEY}")], MATRIX_LR=0.05)
    with LlmServer([echo, Fault(401, f"revoked: {KEY}")]) as server:
        output = run(lab, 3, env=server.anthropic_env)
    assert "revoked: ***" in output and KEY not in output
    objects = subprocess.check_output(["git", "cat-file", "--batch-all-objects", "--batch"], cwd=lab.dir)
    assert b" // ***" in objects and KEY.encode() not in objects
    assert not [path for path in lab.home.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]


def test_without_an_llm_it_says_so_and_searches(lab):
    assert "No LLM is configured" in run(lab, 2)
    assert proposed(lab, "proposer") == ["optimiser"]
