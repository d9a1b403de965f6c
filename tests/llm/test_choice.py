"""Which service is asked, and which key it gets. A mock that stands in as the proxy plays every other host."""

import pytest

from tests.support.llm_server import LlmServer

CLAUDE_KEY, OPENAI_KEY, OTHER_KEY = "sk-ant-made-up-0000", "sk-proj-made-up-0000", "made-up-0000"


@pytest.mark.parametrize("given", [{}, {"ANTHROPIC_API_KEY": CLAUDE_KEY, "OPENAI_API_KEY": OPENAI_KEY}], ids=len)
def test_ollama_is_asked_whatever_keys_there_are(autoresearch, given):
    for key in (CLAUDE_KEY, OPENAI_KEY):
        autoresearch("key", "set", input=key)
    with LlmServer(key=None) as paid, LlmServer(key=None, models=["m"]) as own:
        env = {"ANTHROPIC_BASE_URL": paid.url, "OPENAI_BASE_URL": own.url, "OLLAMA_MODEL": "m"} | given
        assert "for m." in autoresearch("key", "check", env=env).stdout
    assert (paid.keys_seen, own.keys_seen) == (set(), {""})


def test_an_address_beats_a_stored_key(autoresearch):
    for key in (CLAUDE_KEY, OPENAI_KEY):
        autoresearch("key", "set", input=key)
    with LlmServer(key=None, models=["m"]) as own:
        assert "for m." in autoresearch("key", "check", "--base-url", own.url).stdout
        assert "for m." in autoresearch("key", "check", env={"OPENAI_BASE_URL": own.url}).stdout
        assert own.keys_seen == {""}


@pytest.mark.parametrize("given", [{}, {"ANTHROPIC_API_KEY": CLAUDE_KEY, "OPENAI_API_KEY": OPENAI_KEY}], ids=len)
@pytest.mark.parametrize("service", ["anthropic", "openai"])
def test_a_local_server_that_demands_a_key_gets_only_its_own(autoresearch, service, given):
    for key in (CLAUDE_KEY, OPENAI_KEY):
        autoresearch("key", "set", input=key)
    with LlmServer(key=OTHER_KEY, models=["m"]) as own:
        words = ["--llm", service, "--base-url", own.url]
        check = ["key", "check", "--model", "m", *words]
        assert "key set --base-url" in autoresearch(*check, env=given, status=1).stderr
        autoresearch(*check, env={"OPENAI_BASE_URL": own.url}, status=1)
        assert own.keys_seen == {""}
        autoresearch("key", "set", *words, input=OTHER_KEY)
        autoresearch(*check, env=given, status=None)
        assert own.keys_seen == {"", OTHER_KEY}


def test_a_stored_anthropic_key_follows_its_variable_to_a_local_proxy(autoresearch):
    autoresearch("key", "set", input=CLAUDE_KEY)
    with LlmServer(key=CLAUDE_KEY) as proxy, LlmServer(key=OTHER_KEY) as other:
        env = {"ANTHROPIC_BASE_URL": proxy.url}
        autoresearch("key", "check", env=env)
        assert proxy.keys_seen == {CLAUDE_KEY}
        autoresearch("key", "check", "--llm", "anthropic", "--base-url", other.url, env=env, status=1)
        openai = ["--llm", "openai", "--model", "m", "--base-url", other.url]
        autoresearch("key", "check", *openai, env={"ANTHROPIC_BASE_URL": other.url}, status=1)
        autoresearch("key", "set", "--llm", "anthropic", input=OPENAI_KEY)
        autoresearch("key", "check", env={"ANTHROPIC_BASE_URL": other.url}, status=1)
        assert other.keys_seen == {""}


URL = "http://llm.invalid/v1"


@pytest.mark.parametrize(
    ("stored", "env", "words", "sent"),
    [
        (f"{OPENAI_KEY} --llm openai", {}, f"--base-url {URL}", ""),
        (f"{OPENAI_KEY} --llm openai", {"OPENAI_BASE_URL": URL}, "", ""),
        (f"{OTHER_KEY} --llm openai", {}, f"--base-url {URL}", ""),
        (f"{OTHER_KEY} --base-url {URL}", {"OPENAI_API_KEY": OPENAI_KEY}, f"--base-url {URL}", OTHER_KEY),
        (f"{OTHER_KEY} --base-url http://other.invalid", {}, f"--base-url {URL}", ""),
        ("", {"ANTHROPIC_API_KEY": CLAUDE_KEY}, f"--base-url {URL} --model claude-opus-5-6", ""),
        ("", {"OPENAI_API_KEY": OTHER_KEY, "OPENAI_BASE_URL": "http://other.invalid"}, f"--base-url {URL}", ""),
        ("", {"OPENAI_API_KEY": OTHER_KEY}, f"--base-url {URL}", OTHER_KEY),
        ("", {"OPENAI_API_KEY": OPENAI_KEY, "OPENAI_BASE_URL": URL}, "", OPENAI_KEY),
    ],
)
def test_a_key_goes_only_to_the_host_that_it_is_for(autoresearch, stored, env, words, sent):
    if stored:
        key, *options = stored.split()
        autoresearch("key", "set", *options, input=key)
    with LlmServer() as proxy:
        autoresearch("key", "check", *words.split(), env=env | {"http_proxy": proxy.url}, status=1)
    assert proxy.keys_seen == {sent}


def test_one_vendors_key_is_not_sent_to_another(autoresearch):
    with LlmServer() as proxy:
        env = {"OPENAI_API_KEY": "sk-or-made-up-0000", "https_proxy": proxy.url}
        done = autoresearch("key", "check", "--model", "gpt-5", env=env, status=1)
    assert "api.openai.com needs a key, and the one at hand is meant for another host" in done.stderr
