"""What differs between services and models: streams, limits, capabilities, routes and headers."""

import pytest

from tests.support.llm_server import KEY, MODEL, CutOff, Fault, LlmServer, Reply, proposal

FASTER = proposal("faster", MATRIX_LR=0.05)
SLOWER = proposal("slower", MATRIX_LR=0.03)
YES, NO = {"supported": True}, {"supported": False}


def run_to_faster(lab, *words, **options):
    output = lab.run("--max", 2, "--judge", "strict", *words, **options).stdout
    assert lab.rows()[1]["description"] == "faster"
    return output


def test_a_reply_that_is_not_whole_or_not_typed_is_discarded(lab):
    overloaded = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    script = [
        Reply(SLOWER, events=-1),
        Reply(SLOWER | {"hypothesis": "a longer context window"}, events=-2, then=overloaded),
        Reply(SLOWER, {"stop_reason": "schema_enforcement_failed"}),
        Reply(FASTER, whole=True),
    ]
    with LlmServer(script) as server:
        assert "history is now held" not in run_to_faster(lab, env=server.anthropic_env)


def test_a_silent_stream_is_given_up_on_and_a_slow_one_is_not(lab):
    with LlmServer([Reply(SLOWER, pause=600), Reply(FASTER, pause=0.3)]) as server:
        run_to_faster(lab, "--llm-idle", 1, env=server.openai_env)


@pytest.mark.parametrize(
    ("complaint", "limit"),
    [
        ("max_tokens is too large: 20000. gpt-4o-2024-08-06 supports at most 16,384 completion tokens.", 16384),
        ("max_tokens is too large", 10000),
        ("max_tokens is too large for this model's context length of 24000", 8192),
    ],
)
def test_the_limit_on_a_reply_is_lowered_to_the_servers(lab, complaint, limit):
    with LlmServer([Fault(400, complaint), FASTER]) as server:
        run_to_faster(lab, "--reply-tokens", 20000, env=server.openai_env)
    assert [request.body["max_tokens"] for request in server.requests] == [20000, limit]


def test_a_reply_that_was_all_thinking_raises_the_limit(lab):
    with LlmServer([CutOff(""), FASTER], models=["deepseek-reasoner"]) as server:
        run_to_faster(lab, env=server.openai_env)
    assert [request.body["max_tokens"] for request in server.requests] == [20000, 40000]


def test_what_a_server_lacks_is_left_out(lab):
    objections = ["stream_options: unknown", "reasoning_effort: unknown", "cache_control: unknown", "cannot stream"]
    with LlmServer([*(Fault(400, text) for text in objections), FASTER], models=[f"anthropic/{MODEL}"]) as server:
        assert "does not take --effort low" in run_to_faster(lab, "--effort", "low", env=server.openai_env)
    first, last = server.requests[0].body, server.requests[-1].body
    assert first["messages"][0]["content"][0]["cache_control"] == {"type": "ephemeral", "ttl": "1h"}
    assert set(last) == {"model", "messages", "max_tokens", "tools"}
    assert isinstance(last["messages"][0]["content"], str)


@pytest.mark.parametrize(
    ("model", "listing", "effort", "thinking", "limit"),
    [
        (MODEL, {"capabilities": {"effort": NO, "thinking": {"types": {"adaptive": NO}}}}, None, None, 20000),
        (MODEL, {"capabilities": {"thinking": {"types": {"adaptive": YES}}}, "max_tokens": 9000}, "low", True, 9000),
        ("claude-haiku-4-5", {}, None, None, 20000),
        ("claude-opus-4-8", {}, "low", True, 20000),
    ],
)
def test_claude_is_asked_for_what_the_model_has(lab, model, listing, effort, thinking, limit):
    with LlmServer([FASTER], models=[model], listing=listing) as server:
        run_to_faster(lab, "--model", model, "--effort", "low", env=server.anthropic_env)
    body = server.requests[0].body
    assert (body.get("output_config", {}).get("effort"), body["max_tokens"]) == (effort, limit)
    assert body.get("thinking") == (thinking and {"type": "adaptive"})


def test_a_level_of_effort_that_the_model_lacks_is_refused(autoresearch):
    with LlmServer(listing={"capabilities": {"effort": YES | {"low": YES, "high": YES, "max": NO}}}) as server:
        done = autoresearch("key", "check", "--effort", "max", env=server.anthropic_env, status=1)
    assert "use one of low, high" in done.stderr


def test_a_gateway_that_lags_gets_the_older_headers_and_model(autoresearch):
    with LlmServer([Fault(400, "anthropic-version: unknown"), "ready"], models=None) as server:
        autoresearch("key", "check", env=server.anthropic_env)
        headers = server.requests[1].headers
        assert (headers["x-api-key"], headers["anthropic-version"]) == (KEY, "2023-06-01")
        assert "authorization" not in headers
        server.models = ["claude-sonnet-5-5"]
        assert "claude-sonnet-5-5" in autoresearch("key", "check", env=server.anthropic_env).stdout


@pytest.mark.parametrize("route", ["", "/chat/completions"])
def test_the_route_goes_before_azures_query(autoresearch, route):
    with LlmServer(["ready"], models=None) as server:
        url = f"{server.url}/openai/deployments/m{route}?api-version=2025-01-01-preview"
        autoresearch("key", "check", "--base-url", url, env={"OPENAI_API_KEY": KEY})
    (request,) = server.requests
    assert request.path == "/openai/deployments/m/chat/completions?api-version=2025-01-01-preview"
    assert request.headers["api-key"] == KEY


def test_a_model_of_the_responses_api_is_asked_there(lab):
    moved = Fault(404, "This model is only supported in v1/responses and not in v1/chat/completions.")
    with LlmServer([moved, Fault(400, "no tools here"), CutOff(), FASTER]) as server:
        assert "cut off" in run_to_faster(lab, "--effort", "high", env=server.openai_env)
    request = server.requests[-1]
    assert request.path == "/v1/responses" and "# Research brief" in request.body["instructions"]
    assert (request.body["reasoning"], request.body["store"]) == ({"effort": "high"}, False)
    assert request.body["text"]["format"]["strict"] and lab.status()["dollars"] == pytest.approx(0.06)


def test_no_loopback_address_goes_through_a_proxy(autoresearch):
    with LlmServer() as proxy, LlmServer(host="127.0.0.2") as server:
        autoresearch("key", "check", env=server.anthropic_env | {"http_proxy": proxy.url})
    assert (server.keys_seen, proxy.keys_seen) == ({KEY}, set())
