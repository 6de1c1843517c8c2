"""Served models, against a small server of the tests' own on loopback."""

import io
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxmem import InputError
from jaxmem.backbone import ServedModel
from jaxmem.backbone.served import _after_thinking
from jaxmem.cli.main import run
from jaxmem.evaluate import FullContext, Prompts, Reply

KEY = "sk-a-secret"
TOO_LONG = Reply("", out_of_range=True)


def said(text, finish="stop", **more):
    choice = {"message": {"role": "assistant", "content": text}, "finish_reason": finish}
    return 200, json.dumps({"choices": [choice], **more})


def streamed(*pieces, finish="stop"):
    choices = [*([{"delta": {"content": x}}] for x in pieces), [{"finish_reason": finish}], []]
    events = "".join(f"data: {json.dumps({'choices': each})}\n\n" for each in choices)
    return 200, events + "data: [DONE]\n\n"


def refusal(status, message):
    return status, json.dumps({"error": {"message": message}})


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append(request | {"key": self.headers["Authorization"]})
        status, body = self.server.respond(request["messages"][-1]["content"])
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Retry-After-Ms", "1")
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_): ...


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def ask(server, *questions, **options):
    reader = FullContext(ServedModel(server.url, "small"), **options)
    return reader.answer([("Bo sings.",)] * len(questions), questions, 9)


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        (said("Bo", usage={"completion_tokens": 1, "prompt_tokens": 7}), Reply("Bo", 1, 7)),
        (said("Bo", usage={}), Reply("Bo")),
        (said("<think>Cy?</think>\n\nBo", "length"), Reply("Bo", truncated=True)),
        (said("Cy?</think>Bo"), Reply("Bo")),
        (said("Bo", "length", usage={"completion_tokens": 2, "prompt_tokens": 510}), TOO_LONG),
        (refusal(400, "The maximum context length is 8"), TOO_LONG),
        (
            (400, '{"error": {"message": "Shorten it.", "code": "context_length_exceeded"}}'),
            TOO_LONG,
        ),
        ((400, '{"error": "Cannot truncate prompt with n_keep (90) >= n_ctx (64)"}'), TOO_LONG),
        ((200, '{"error": "The model is loaded with context length of only 64"}'), TOO_LONG),
        ((422, '{"error": "`inputs` must have less than 64 tokens. Given: 90"}'), TOO_LONG),
        (refusal(422, "tokens + `max_new_tokens` must be <= 64. Given: 90 `inputs`"), TOO_LONG),
    ],
)
def test_what_a_server_says_becomes_a_reply(server, response, expected):
    server.respond = lambda text: response
    assert ask(server, "Who?", prompts=Prompts("{context} {question}", system="Hi")) == [expected]
    [request] = server.seen
    assert [each["content"] for each in request["messages"]] == ["Hi", "Bo sings. Who?"]
    assert (request["temperature"], request["max_tokens"]) == (0, 9)
    assert request["key"] == f"Bearer {KEY}"


def test_requests_run_together_and_are_retried(server):
    together, failures = threading.Barrier(4), [refusal(429, "Slow down"), refusal(503, "Busy")]

    def respond(text):
        if "Question: 0" in text and failures:
            return failures.pop()
        together.wait(60)
        return said(text.partition("Question: ")[2][0])

    server.respond = respond
    assert [reply.text for reply in ask(server, *"01230")] == list("01230")
    assert len(server.seen) == 6


@pytest.mark.parametrize("kept", [300, 152], ids=["to the window", "to half of it"])
def test_a_prompt_that_is_cut_in_silence_is_out_of_range(server, kept):
    def respond(text):
        count = len(text.split())
        return said("Bo", usage={"prompt_tokens": count if count <= 300 else kept})

    server.respond = respond
    reader = FullContext(ServedModel(server.url, "small"), prompts=Prompts("{context} {question}"))

    def cut(*sizes):
        replies = reader.answer([("word " * (n - 1),) for n in sizes], ["Who?"] * len(sizes), 9)
        return [reply.out_of_range for reply in replies]

    assert cut(152, 301, 290, 5000) == [False, True, False, True]
    server.seen = []
    assert (cut(200, 250), len(server.seen)) == ([False, False], 2)


def test_thinking_that_the_template_opens_is_no_answer(server):
    usage = {"completion_tokens": 9, "prompt_tokens": 7}
    thought = said("The user asks", "length", usage=usage)
    server.respond = lambda text: thought if "Who?" in text else said("Hm.</think>Hi")
    with pytest.raises(InputError, match="thinking"):
        ask(server, "Who?")
    server.respond = lambda text: thought if "Who?" in text else said("Hi")
    assert ask(server, "Who?") == [Reply("The user asks", 9, 7, truncated=True)]


def test_parameters_that_a_reasoning_model_refuses_are_left_out(server, caplog):
    def respond(text):
        if "max_tokens" in server.seen[-1]:
            return refusal(400, "Unsupported parameter: 'max_tokens' is not supported.")
        if "temperature" in server.seen[-1]:
            return refusal(400, "Unsupported value: 'temperature' does not support 0.")
        return said("Bo")

    server.respond, model = respond, ServedModel(server.url, "small")
    assert [model.complete([{"role": "user", "content": "?"}], 9).text for _ in "12"] == ["Bo"] * 2
    assert [each.get("max_completion_tokens") for each in server.seen] == [None, 9, 9, 9]
    assert "replies vary" in caplog.text


@pytest.mark.parametrize("status", [500, 400])
def test_a_crowded_server_is_asked_one_question_at_a_time(server, status):
    together = threading.Barrier(4)

    def respond(text):
        if len(server.seen) > 4:
            return said(text.partition("Question: ")[2][0])
        together.wait(60)
        return refusal(status, "Context size has been exceeded.")

    server.respond = respond
    assert [reply.text for reply in ask(server, *"012345")] == list("012345")
    assert len(server.seen) == 4 + 6


def test_a_chat_shows_no_thinking_and_says_when_it_is_cut(server, caplog):
    def chat(model, *pieces, **options):
        server.respond = lambda text: streamed(*pieces, **options)
        return list(model.reply([{"role": "user", "content": "Hi"}], 9))

    thinker, plain = (ServedModel(server.url, name) for name in ("thinker", "plain"))
    assert chat(thinker, "Hm</th", "ink>\n", "Hi") == ["Hi"]
    for model, pieces in ((thinker, ["Hm"]), (plain, ["<think>Hm"]), (plain, [])):
        with pytest.raises(InputError, match="thinking"):
            chat(model, *pieces, finish="length")
    assert chat(plain, "Hi", " th", finish="length") == ["Hi", " th"]
    assert "cut short" in caplog.text


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (refusal(401, f"Bad key {KEY}"), r"Bad key \.\.\..*check OPENAI_API_KEY"),
        (refusal(404, "No such model"), "check the model's name"),
        (refusal(400, "Unknown parameter"), "Unknown parameter"),
        (refusal(500, "Out of context size"), "Out of context size"),
        (refusal(422, "`max_new_tokens` must be <= 4. Given: 9"), "must be <= 4"),
        (said("<think>Bo", "length"), "spent all 9 tokens thinking.*raise --max_tokens"),
        (said(None, "length"), "spent all 9 tokens thinking"),
        (said("", "content_filter"), "broke off the reply"),
        ((200, "<html>"), "small at http"),
        ((200, "{}"), "did not reply as"),
    ],
)
def test_a_failure_is_named_and_is_no_wrong_answer(server, response, message):
    server.respond = lambda text: response
    with pytest.raises(InputError, match=message):
        ask(server, "Who?")


def test_a_run_resumes_and_records_no_key(server, tmp_path):
    flags = "--model=small", "--loads=3", "--trials=2", "--reader=context,store"
    command = ["srrm", f"--endpoint={server.url}", *flags, f"--out={tmp_path}"]
    server.respond = lambda text: said(text) if len(server.seen) <= 8 else refusal(403, "No")
    assert run(command) == 2
    server.seen, server.respond = [], said
    assert run(command) == 0
    assert len(server.seen) == 8  # The store's alone.
    results = json.loads((tmp_path / "context" / "results.json").read_text())
    assert (results["reconstruction"], results["tokens"]) == (1, None)
    assert not any(KEY.encode() in x.read_bytes() for x in tmp_path.rglob("*") if x.is_file())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--endpoint=127.0.0.1:1/v1 --model=m", "is an address like"),
        ("--endpoint= --model=m", "is an address like"),
        ("--endpoint=http://127.0.0.1:x/v1 --model=m", "is an address like"),
        ("--endpoint=http://me:secret@127.0.0.1:1/v1 --model=m", "no password"),
        ("--endpoint=http://127.0.0.1:1/v1 --memory=m", "goes with --model"),
        ("--endpoint=http://127.0.0.1:1/v1 --model=m --dtype=float32", "--dtype has no effect"),
        ("--endpoint=http://127.0.0.1:1/v1 --model=m --reader=window", "needs the model's tok"),
    ],
)
def test_mistakes_are_named(flags, message, tmp_path, capsys):
    assert run(["srrm", *flags.split(), f"--out={tmp_path}"]) == 2
    assert message in (errors := capsys.readouterr().err) and "secret" not in errors


def test_a_served_model_chats_from_a_state(server, episodic_folder, tmp_path, monkeypatch, capsys):
    server.respond = lambda text: streamed("<think>Hm</think>", "Hi", "!")
    (tmp_path / "notes.txt").write_text("Bo sings tenor.")
    state = f"--memory={episodic_folder}", f"--state={tmp_path / 'me.state'}"
    assert run(["write", *state, str(tmp_path / "notes.txt")]) == 0
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"Who sings tenor?\n")))
    assert run(["chat", *state, f"--endpoint={server.url}", "--model=small"]) == 0
    assert capsys.readouterr().out == "Hi!\n"
    assert "Bo sings tenor." in str(server.seen[0]["messages"])


@given(st.sampled_from(["", "<think>a <b></think>\n"]), st.sampled_from(["<t", "a b"]), st.data())
def test_thinking_is_dropped_from_a_stream_however_it_is_cut(thinking, text, data):
    whole = thinking + text
    cuts = sorted(data.draw(st.sets(st.integers(1, len(whole) - 1))))
    pieces = (whole[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True))
    assert "".join(_after_thinking(pieces)) == text
