"""`autoresearch key`, and through it how a service is chosen and checked."""

import json
import os
import pty

import pytest

from tests.support.llm_server import KEY, MODEL, Fault, LlmServer


def key_file(autoresearch):
    return autoresearch.home / ".config/autoresearch-c/keys.json"


def test_set_check_clear(autoresearch):
    with LlmServer() as server:
        env = {"ANTHROPIC_BASE_URL": server.url}
        assert "no key was sent" in autoresearch("key", "check", env=env, status=1).stderr
        assert KEY not in autoresearch("key", "set", input=KEY + "\n").stdout
        assert key_file(autoresearch).stat().st_mode & 0o777 == 0o600
        assert MODEL in autoresearch("key", "check", env=env).stdout
        autoresearch("key", "set", "--llm", "openai", input="other")
        autoresearch("key", "clear", "--llm", "openai")
        autoresearch("key", "check", env=env)
        autoresearch("key", "clear")
        assert not key_file(autoresearch).exists()
        autoresearch("key", "check", env=env, status=1)


@pytest.mark.parametrize(
    "pasted",
    [
        f"  {KEY}\r\n\r\n".encode(),
        f"export ANTHROPIC_API_KEY='{KEY}'\n".encode(),
        KEY.encode("utf-8-sig"),
        KEY.encode("utf-16"),
    ],
)
def test_a_key_is_taken_as_people_save_it(autoresearch, tmp_path, pasted):
    (tmp_path / "key.txt").write_bytes(pasted)
    with open(tmp_path / "key.txt") as saved:
        autoresearch("key", "set", stdin=saved)
    assert json.loads(key_file(autoresearch).read_text()) == {"version": 1, "anthropic": KEY}


@pytest.mark.parametrize("pasted", ["", "\n", f"{KEY}\nx-other: header", KEY * 1000], ids=len)
def test_a_bad_key_leaves_the_old_one(autoresearch, pasted):
    autoresearch("key", "set", input="old")
    done = autoresearch("key", "set", input=pasted, status=1)
    assert "nothing was stored" in done.stderr and KEY not in done.stderr
    assert json.loads(key_file(autoresearch).read_text())["anthropic"] == "old"


def test_a_terminal_does_not_show_the_key(autoresearch):
    ours, theirs = pty.openpty()
    process = autoresearch.start("key", "set", stdin=theirs, stdout=theirs, stderr=theirs)
    shown = b""
    while b"not shown" not in shown:
        shown += os.read(ours, 1000)
    os.write(ours, KEY.encode() + b"\n")
    while b"Stored" not in shown:
        shown += os.read(ours, 1000)
    assert process.wait() == 0 and KEY.encode() not in shown
    assert KEY in key_file(autoresearch).read_text()
    os.close(ours)
    os.close(theirs)


def test_a_key_as_an_argument_is_refused_unrepeated(autoresearch):
    for words in (["set", KEY], [KEY]):
        assert KEY not in autoresearch("key", *words, status=2).stderr


def test_an_unfit_key_file_is_refused(autoresearch):
    env = {"ANTHROPIC_BASE_URL": "http://127.0.0.1:9"}
    autoresearch("key", "set", input=KEY)
    key_file(autoresearch).chmod(0o644)
    assert "chmod 600" in autoresearch("key", "check", env=env, status=1).stderr
    key_file(autoresearch).chmod(0o600)
    key_file(autoresearch).write_text('{"version": 2}')
    assert "has version 2" in autoresearch("key", "check", env=env, status=1).stderr
    autoresearch("key", "clear")


def test_a_key_that_the_server_echoes_is_hidden(autoresearch):
    with LlmServer(key="another-key") as server:
        message = autoresearch("key", "check", env=server.anthropic_env, status=1).stderr
    assert "invalid key ****" in message and KEY not in message and "ANTHROPIC_API_KEY" in message


def test_a_redirect_does_not_carry_the_key_away(autoresearch):
    with LlmServer(then="ready", models=None) as other:
        moved = Fault(307, headers={"Location": other.url + "/v1/messages"})
        with LlmServer(then=moved, models=None) as server:
            assert "redirects" in autoresearch("key", "check", env=server.anthropic_env, status=1).stderr
        assert not other.requests


def test_an_unknown_model_gets_a_suggestion(autoresearch):
    with LlmServer() as server:
        done = autoresearch("key", "check", env=server.anthropic_env | {"CLAUDE_MODEL": "claude-sonet-5-6"}, status=1)
    assert "unknown or retired" in done.stderr and f"Did you mean {MODEL}?" in done.stderr


@pytest.mark.parametrize(
    ("words", "path"),
    [
        ("--base-url URL/v1/", "/v1/chat/completions"),
        ("--base-url URL/v1/chat/completions", "/v1/chat/completions"),
        ("--base-url URL --model qwen", "/v1/chat/completions"),
        ("--base-url URL", "/v1/messages"),
        ("--base-url URL/v1 --llm anthropic", "/v1/messages"),
        ("--base-url URL/v1/messages", "/v1/messages"),
    ],
)
def test_an_address_is_taken_as_people_paste_it(autoresearch, words, path):
    with LlmServer(["ready"], key=None, models=None) as server:
        autoresearch("key", "check", *words.replace("URL", server.url).split(), env={"ANTHROPIC_API_KEY": KEY})
    (request,) = server.requests
    assert request.path == path
    assert (KEY in str(request.headers)) == (path == "/v1/messages")


def test_a_local_server_needs_no_key_and_no_name_for_its_only_model(autoresearch):
    with LlmServer(key=None, models=["one"]) as server:
        assert "for one." in autoresearch("key", "check", env={"OPENAI_BASE_URL": server.url}).stdout
        server.models = ["one", "two"]
        assert "has one, two" in autoresearch("key", "check", env={"OPENAI_BASE_URL": server.url}, status=1).stderr
        assert "for two." in autoresearch("key", "check", "--base-url", server.url, env={"OLLAMA_MODEL": "two"}).stdout


def test_what_is_missing_is_named(autoresearch):
    assert "no LLM is configured" in autoresearch("key", "check", status=1).stderr
    assert "http://HOST:PORT" in autoresearch("key", "check", "--base-url", "localhost:9", status=1).stderr
