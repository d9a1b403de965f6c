"""A scripted LLM service on loopback, speaking Anthropic's protocol and OpenAI's two, whole or streamed.

In a test:

    with LlmServer([proposal("deeper", DEPTH=3), Fault(529), "not JSON"]) as server:
        autoresearch("run", "--max", 3, env=server.anthropic_env)
        assert "exp0 baseline" in server.prompts[0]

By hand, with a JSON list of replies:  python3 tests/support/llm_server.py REPLIES.json [PORT]
"""

import itertools
import json
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

KEY = "sk-made-up-0123456789abcdef"
MODEL = "claude-sonnet-5-6"
INPUT_TOKENS, OUTPUT_TOKENS = 10_000, 1_000  # of every scripted reply: $0.03 at MODEL's prices
CALL_NUMBERS = itertools.count()
THOUGHT, SEAL = "let me see", "sealed-thinking"
ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}


def proposal(description: str, edits: Iterable[tuple[str, str]] = (), **values: object) -> dict:
    """A reply that sets values and makes (find, replace) edits to train/model.c."""
    return {
        "description": description,
        "hypothesis": "it may help",
        "set": [{"name": name, "value": str(value)} for name, value in values.items()],
        "edits": [{"file": "train/model.c", "find": find, "replace": replace} for find, replace in edits],
    }


@dataclass
class Fault:
    """An HTTP response as given. Status 0 closes the connection without one."""

    status: int
    message: str = "scripted fault"
    headers: dict[str, str] = field(default_factory=dict)
    body: dict | str | None = None


@dataclass
class Refusal:
    category: str = "frontier_llm"


@dataclass
class CutOff:
    text: str = '{"description": "unfini'


class Calls:
    """A reply that calls tools, each given as (name, arguments). Arguments that are a text are sent as they are."""

    def __init__(self, *calls: tuple[str, dict | str], text: str = "") -> None:
        self.text = text
        self.calls = [
            (f"call_{next(CALL_NUMBERS)}", name, arguments if isinstance(arguments, str) else json.dumps(arguments))
            for name, arguments in calls
        ]


@dataclass
class Reply:
    """A reply with members of its body replaced, such as `usage`, or with its stream disturbed."""

    text: dict | str
    changes: dict = field(default_factory=dict)
    whole: bool = False  # one JSON body, also if a stream was asked for
    events: int | None = None  # the stream ends after this many
    then: dict | None = None  # and this one
    pause: float = 0  # seconds after each event


@dataclass
class Request:
    path: str
    headers: dict[str, str]
    body: dict
    time: float

    @property
    def messages(self) -> list[dict]:
        given = self.body.get("messages") or self.body["input"]
        return [{"role": "user", "content": given}] if isinstance(given, str) else given

    @property
    def prompt(self) -> str:
        return words_of([self.body.get("system") or self.body.get("instructions"), self.messages])

    @property
    def news(self) -> str:
        """All that follows the model's last reply."""
        heard = itertools.takewhile(
            lambda item: item.get("role") != "assistant" and item.get("type") != "function_call", self.messages[::-1]
        )
        return words_of(list(heard)[::-1])


def words_of(part: str | list | dict | None) -> str:
    if isinstance(part, dict):
        return words_of(part.get("text") or part.get("content") or part.get("output"))
    return "\n".join(filter(None, map(words_of, part))) if isinstance(part, list) else part or ""


def anthropic_body(step: object, text: str) -> dict:
    body: dict = {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "thinking", "thinking": "", "signature": "x"}, {"type": "text", "text": text}],
        "stop_reason": "max_tokens" if isinstance(step, CutOff) else "end_turn",
        "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS, "cache_read_input_tokens": None},
    }
    if isinstance(step, Calls):
        body["content"][0] |= {"thinking": THOUGHT, "signature": SEAL}
        body["content"] += [
            {"type": "tool_use", "id": id, "name": name, "input": json.loads(arguments)}
            for id, name, arguments in step.calls
        ]
        body["stop_reason"] = "tool_use"
    if isinstance(step, Refusal):
        body |= {"content": [], "stop_reason": "refusal", "stop_details": {"category": step.category}}
    return body


def openai_body(step: object, text: str) -> dict:
    finish = {CutOff: "length", Refusal: "content_filter", Calls: "tool_calls"}.get(type(step), "stop")
    message: dict = {"role": "assistant", "content": text or None}
    if isinstance(step, Calls):
        message["reasoning_content"] = THOUGHT
        message["tool_calls"] = [
            {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
            for id, name, arguments in step.calls
        ]
    return {
        "choices": [{"message": message, "finish_reason": finish}],
        "usage": {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS},
    }


def responses_body(step: object, text: str) -> dict:
    part = {"type": "refusal", "refusal": "no"} if isinstance(step, Refusal) else {"type": "output_text", "text": text}
    calls = [
        {"type": "function_call", "call_id": id, "name": name, "arguments": arguments}
        for id, name, arguments in getattr(step, "calls", [])
    ]
    thinking = {"type": "reasoning", "summary": [], "encrypted_content": SEAL}
    return {
        "status": "incomplete" if isinstance(step, CutOff) else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if isinstance(step, CutOff) else None,
        "error": None,
        "output": [thinking, {"type": "message", "role": "assistant", "content": [part]}, *calls],
        "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS},
    }


def pieces(text: str) -> list[str]:
    third = len(text) // 3 + 1
    return [text[at : at + third] for at in range(0, len(text), third)]


def anthropic_events(body: dict) -> Iterator[dict | str]:
    usage = body["usage"] or {}
    yield {"type": "message_start", "message": {"content": [], "usage": usage | {"output_tokens": 1}}}
    for index, block in enumerate(body["content"]):
        kind = block["type"]
        if kind == "tool_use":
            start = block | {"input": {}}
            deltas = [
                {"type": "input_json_delta", "partial_json": piece} for piece in pieces(json.dumps(block["input"]))
            ]
        else:
            start = {"type": kind, kind: ""}
            deltas = [{"type": f"{kind}_delta", kind: piece} for piece in pieces(block[kind])]
        if block.get("signature") == SEAL:
            deltas.append({"type": "signature_delta", "signature": SEAL})
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield {"type": "ping"}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    delta = {"stop_reason": body["stop_reason"], "stop_details": body.get("stop_details")}
    totals = {"input_tokens": None, "output_tokens": usage.get("output_tokens")}
    yield {"type": "message_delta", "delta": delta, "usage": totals}
    yield {"type": "message_stop"}


def openai_events(body: dict) -> Iterator[dict | str]:
    (choice,) = body["choices"]
    for piece in pieces(choice["message"]["content"] or ""):
        yield {"choices": [{"delta": {"content": piece}, "finish_reason": None}], "usage": None}
    for piece in pieces(choice["message"].get("reasoning_content", "")):
        yield {"choices": [{"delta": {"reasoning_content": piece}}]}
    for index, call in enumerate(choice["message"].get("tool_calls", [])):
        start = call | {"index": index, "function": {"name": call["function"]["name"], "arguments": ""}}
        rest = [{"index": index, "function": {"arguments": piece}} for piece in pieces(call["function"]["arguments"])]
        yield from ({"choices": [{"delta": {"tool_calls": [piece]}}]} for piece in [start, *rest])
    yield {"choices": [{"delta": {}, "finish_reason": choice["finish_reason"]}], "usage": None}
    yield {"choices": [], "usage": body["usage"]}
    yield "[DONE]"


def responses_events(body: dict) -> Iterator[dict | str]:
    yield {"type": "response.created", "response": {"status": "in_progress", "output": []}}
    yield {"type": f"response.{body['status']}", "response": body}


ROUTES = {
    "/v1/messages": (anthropic_body, anthropic_events),
    "/v1/chat/completions": (openai_body, openai_events),
    "/v1/responses": (responses_body, responses_events),
    "/openai/deployments/m/chat/completions": (openai_body, openai_events),
}


def anthropic_objection(request: Request) -> str | None:
    """What current Claude models answer with 400."""
    body = request.body
    if request.headers.get("anthropic-version") not in ("2023-06-01", "2026-10-21"):
        return "anthropic-version: header is required"
    known = {"model", "max_tokens", "messages", "system", "output_config", "stream", "thinking", "tools"}
    if unknown := set(body) - known:
        return f"{sorted(unknown)}: not supported"
    if "max_tokens" not in body or body["messages"][-1]["role"] != "user":
        return "max_tokens is required, and the last message must be the user's"
    if json.dumps(body).count('"cache_control":') > 4:
        return "at most 4 blocks may have cache_control"
    for said, answer in itertools.pairwise(body["messages"]):
        if said["role"] != "assistant":
            continue
        if not said["content"] or any(block["type"] == "text" and not block["text"] for block in said["content"]):
            return "content must be non-empty"
        ids = [block["id"] for block in said["content"] if block["type"] == "tool_use"]
        if ids != [block.get("tool_use_id") for block in answer["content"][: len(ids)]]:
            return "each call needs its result at the start of the next message"
    return None


class Handler(BaseHTTPRequestHandler):
    server: "LlmServer"

    def log_message(self, *arguments: object) -> None:
        pass

    def respond(self, status: int, body: dict | str, headers: dict[str, str] | None = None) -> None:
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        try:
            self.send_response(status)
            for name, value in {"content-length": str(len(data)), "request-id": "req_1", **(headers or {})}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data)
        except ConnectionError:
            pass  # the client was killed or gave up, as some tests intend

    def stream(self, events: list[dict | str], pause: float) -> None:
        try:
            self.send_response(200)
            self.send_header("content-type", "text/event-stream")
            self.end_headers()
            for event in events:
                name = f"event: {event['type']}\r\n" if isinstance(event, dict) and "type" in event else ": wait\r\n"
                data = event if isinstance(event, str) else json.dumps(event)
                self.wfile.write(f"{name}data: {data}\r\n\r\n".encode())
                if self.server.closing.wait(pause):
                    break
        except ConnectionError:
            pass

    def fail(self, fault: Fault) -> None:
        error = {"type": ERROR_TYPES.get(fault.status, "api_error"), "message": fault.message}
        if fault.status:
            self.respond(fault.status, fault.body or {"type": "error", "error": error}, fault.headers)

    def admitted(self) -> bool:
        sent = self.headers["x-api-key"] or self.headers.get("authorization", "").removeprefix("Bearer ")
        self.server.keys_seen.add(sent)
        if self.server.key and sent != self.server.key:
            self.fail(Fault(401, f"invalid key {sent}"))
            return False
        return True

    def do_GET(self) -> None:
        if not self.admitted():
            return
        if self.server.models is None or self.path.split("?")[0] != "/v1/models":
            self.fail(Fault(404, "no such route"))
        else:
            self.respond(200, {"data": [{"id": name, **self.server.listing} for name in self.server.models]})

    def do_POST(self) -> None:
        data = self.rfile.read(int(self.headers["content-length"]))
        if len(data) < int(self.headers["content-length"]) or not self.admitted():
            return
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.path, headers, json.loads(data.decode()), time.monotonic())
        write, split = ROUTES.get(self.path.split("?")[0], (None, None))
        if not write or (self.server.models and request.body["model"] not in self.server.models):
            step = Fault(404, f"model: {request.body['model']}")
        elif write is anthropic_body and (objection := anthropic_objection(request)):
            step = Fault(400, objection)
        else:
            step = self.server.next_step(request)
        if isinstance(step, Fault):
            self.fail(step)
            return
        reply = (
            step if isinstance(step, Reply) else Reply("" if isinstance(step, Refusal) else getattr(step, "text", step))
        )
        body = write(step, reply.text if isinstance(reply.text, str) else json.dumps(reply.text)) | reply.changes
        if reply.whole or not request.body.get("stream"):
            self.respond(200, body)
            return
        if write is openai_body and "stream_options" not in request.body:
            body["usage"] = None
        self.stream(list(split(body))[: reply.events] + ([reply.then] if reply.then else []), reply.pause)


class LlmServer(ThreadingHTTPServer):
    """Answers each request with the next step of `script`, and with `then` once that has run out.

    A step is a dict (sent as JSON), a text, a Reply, a Fault, a Refusal, a CutOff, Calls, or a function from the
    Request to a step. `listing` has more members for each entry of the list of models.
    With `key` None any key passes; with `models` None there is no list of models and any model passes.
    """

    daemon_threads = True

    def __init__(
        self,
        script: Iterable[Any] = (),
        then: Any = None,
        key: str | None = KEY,
        models: Iterable[str] | None = (MODEL,),
        port: int = 0,
        listing: dict | None = None,
        host: str = "127.0.0.1",
    ) -> None:
        super().__init__((host, port), Handler)
        self.script = iter(script)
        self.then = then or Fault(400, "the script has run out")
        self.key, self.models, self.listing = key, models, listing or {}
        self.keys_seen: set[str] = set()
        self.closing = threading.Event()
        self.requests: list[Request] = []
        self.lock = threading.Lock()
        self.url = f"http://{host}:{self.server_address[1]}"
        self.anthropic_env = {"ANTHROPIC_BASE_URL": self.url, "ANTHROPIC_API_KEY": KEY}
        self.openai_env = {"OPENAI_BASE_URL": self.url + "/v1", "OPENAI_API_KEY": KEY}

    @property
    def prompts(self) -> list[str]:
        return [request.prompt for request in self.requests]

    def next_step(self, request: Request) -> Any:
        with self.lock:
            self.requests.append(request)
            step = next(self.script, self.then)
        return step(request) if callable(step) else step

    def __enter__(self) -> "LlmServer":
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *arguments: object) -> None:
        self.closing.set()
        self.shutdown()
        self.server_close()


if __name__ == "__main__":
    replies = json.loads(Path(sys.argv[1]).read_text())
    server = LlmServer(replies, key=None, port=int(sys.argv[2]) if sys.argv[2:] else 0)
    print(server.url, flush=True)
    server.serve_forever()
