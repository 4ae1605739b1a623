"""The other paths, keys, and what the server does with connections."""

import json
import socket

import openai
import pytest
from programs import tokenize
from served_models import CONTEXT, byte_token
from servers import ENDLESS, HOST, Server, events_of, message_of, read_to_end, response_on, wait_until

SHORT = {"prompt": "a", "max_tokens": 1}
HEALTH = b"GET /health HTTP/1.1\r\nHost: a\r\n\r\n"


def error_on(connection):
    with connection, response_on(connection) as response:
        return response.status, json.load(response)["error"]["message"]


def test_models_and_health(server):
    (model,) = server.client.models.list()
    assert (model.id, model.meta["n_ctx"]) == ("plain model.gguf", CONTEXT)
    with pytest.raises(openai.NotFoundError):
        server.client.models.retrieve("another")
    assert json.loads(server.fetch("GET", "/health?probe=1").data) == {"status": "ok"}
    with server.connect(b"HEAD /health HTTP/1.0\r\n\r\n") as connection:
        answer = read_to_end(connection)
    assert answer.startswith(b"HTTP/1.1 200") and answer.endswith(b"\r\n\r\n")


def test_tokenize_and_detokenize(server, plain):
    text = "é <|im_end|>"
    framed = server.post("/tokenize", {"content": text, "add_special": True})["tokens"]
    assert framed == tokenize(plain.path, text)
    assert server.post("/tokenize", {"content": text})["tokens"] == framed[1:]
    assert len(server.post("/tokenize", {"content": text, "parse_special": False})["tokens"]) > len(framed)
    pieces = server.post("/tokenize", {"content": text, "with_pieces": True})["tokens"]
    assert [entry["piece"] for entry in pieces] == [" ", [0xC3], [0xA9], " ", "<|im_end|>"]
    assert server.post("/detokenize", {"tokens": framed[2:]}) == {"content": text}
    assert server.post("/detokenize", {"tokens": [byte_token("\xff"), 300]}) == {"content": "\ufffd"}


def test_metrics_count_requests_and_tokens(server):
    server.post("/v1/completions", {}, 400)
    before = server.wait_for_idle()
    server.post("/v1/completions", {}, 400)
    server.complete([5, 6, 7], max_tokens=4, extra_body={"ignore_eos": True, "cache_prompt": False})
    growth = {name: value - before.get(name, 0) for name, value in server.metrics().items()}
    assert (growth["prompt_tokens_read_total"], growth["generated_tokens_total"]) == (3, 4)
    assert growth['requests_total{status="400"}'] == 1
    assert growth["time_to_first_token_seconds_count"] == growth['time_to_first_token_seconds_bucket{le="+Inf"}'] == 1
    assert 0 < growth["time_to_first_token_seconds_sum"] < growth["time_to_last_token_seconds_sum"]
    assert before["pages_free"] + before["pages_cached"] == CONTEXT / 64
    assert before["graphs"] > 0 and 0 <= growth["passes_not_replayed_total"] <= growth["passes_total"]


def test_wrong_paths_and_methods(server):
    assert "/v1/chat/completions" in server.post("/v1/embeddings", {}, 404)["error"]["message"]
    response = server.fetch("GET", "/v1/completions")
    assert (response.status, response.getheader("Allow")) == (405, "POST")
    status, message = error_on(server.connect(b'GET /\xff" HTTP/1.1\r\n\r\n'))
    assert (status, '/\\xff"' in message) == (404, True)


@pytest.mark.parametrize(
    "data, status, cause",
    [
        (b"\x16\x03\x01 is how TLS starts\r\n\r\n", 400, "http://"),
        (b"POST /tokenize HTTP/1.1\r\nContent-Length: -1\r\n\r\n", 400, "Content-Length"),
        (b"POST /tokenize HTTP/1.1\r\nTransfer-Encoding: gzip\r\n\r\n", 400, "Transfer-Encoding"),
        (b"POST /tokenize HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nxyz\r\n", 400, "chunk"),
        (b"POST /tokenize HTTP/1.1\r\nContent-Length: 16777217\r\nExpect: 100-continue\r\n\r\n", 413, "16 MiB"),
        (b"POST /tokenize HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1000001\r\n", 413, "16 MiB"),
        (b"GET /health HTTP/1.1\r\nCookie: " + b"a" * 100_000 + b"\r\n\r\n", 431, "32 KiB"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_bad_http_is_refused(server, data, status, cause):
    got, message = error_on(server.connect(data))
    assert got == status and cause in message


def test_a_client_that_sends_all_of_a_large_body_gets_its_413(server):
    assert "16 MiB" in server.post("/v1/completions", {"prompt": "a" * (16 << 20)}, 413)["error"]["message"]


def test_a_body_may_wait_for_100_continue_or_come_in_chunks(server):
    head, body = message_of("/v1/completions", SHORT, "Expect: 100-continue").split(b"\r\n\r\n")
    with server.connect(head + b"\r\n\r\n") as connection:
        interim = b"HTTP/1.1 100 Continue\r\n\r\n"
        assert connection.recv(len(interim)) == interim
        connection.sendall(body)
        assert response_on(connection).status == 200
    assert server.fetch("POST", "/v1/completions", iter([body[:5], body[5:]])).status == 200


def test_one_connection_serves_many_requests_in_order(server):
    streamed = message_of("/v1/completions", SHORT | {"stream": True})
    last = message_of("/tokenize", {"content": ""}, "Connection: close")
    with server.connect(streamed + HEALTH * 2000 + last) as connection:
        answers = read_to_end(connection).split(b"HTTP/1.1 200 OK")[1:]
    assert len(answers) == 2002
    assert b"[DONE]" in answers[0] and answers[-1].endswith(b'{"tokens":[]}')


def test_http_1_0_gets_a_stream_without_chunks(server):
    with server.connect(
        message_of("/v1/completions", SHORT | {"stream": True}).replace(b"/1.1", b"/1.0")
    ) as connection:
        assert events_of(read_to_end(connection).split(b"\r\n\r\n")[1])[-1] == "[DONE]"


def test_every_path_but_health_needs_a_key(plain, tmp_path):
    (tmp_path / "keys").write_text("third\r\n\n")
    with Server(plain.path, "-np", 1, "--api-key", "first,second", "--api-key-file", tmp_path / "keys") as server:
        for key in ("first", "second", "third"):
            assert len(server.client_with(key).completions.create(model="any", **SHORT).choices) == 1
        for key in ("firs", "firstfirst", "First", "first,second"):
            with pytest.raises(openai.AuthenticationError):
                server.client_with(key).completions.create(model="any", **SHORT)
        statuses = [server.fetch("GET", path).status for path in ("/health", "/metrics", "/v1/models", "/other")]
        assert statuses == [200, 401, 401, 401]
        assert "warning" not in server.log()


def test_connections_are_limited(plain):
    with Server(plain.path, "-np", 1, "--max-connections", 2) as server:
        with server.connect(HEALTH) as first, server.connect(HEALTH) as second:
            assert (response_on(first).status, response_on(second).status) == (200, 200)
            status, message = error_on(server.connect(HEALTH))
            assert status == 503 and "--max-connections" in message
        assert wait_until(lambda: server.fetch("GET", "/health").status == 200)


def test_silent_clients_time_out_but_a_long_reply_does_not(plain):
    with Server(plain.path, "-np", 1, "-to", 1) as server, server.begin(ENDLESS):
        with server.connect() as idle:
            unfinished = [server.connect(HEALTH[:-2]), server.connect(message_of("/tokenize", {"content": "a"})[:-2])]
            assert [error_on(connection)[0] for connection in unfinished] == [408, 408]
            assert read_to_end(idle) == b""
        assert server.wait_for(sequences_running=1)['requests_total{status="408"}'] == 2


def test_a_client_that_reads_nothing_holds_nobody_up_and_is_dropped(plain):
    # Each event has the model's name, so a long one soon fills the buffers.
    with Server(plain.path, "-np", 9, "--alias", "a" * 100_000, "--timeout", 3600) as server, socket.socket() as deaf:
        deaf.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        deaf.connect((HOST, server.port))
        deaf.sendall(message_of("/v1/completions", ENDLESS | {"stream": True, "n": 8, "logprobs": 0}))
        assert deaf.recv(12, socket.MSG_PEEK) == b"HTTP/1.1 200"
        assert server.complete("b", max_tokens=3, extra_body={"ignore_eos": True}).usage.completion_tokens == 3
        assert server.wait_for_idle()['requests_total{status="499"}'] == 1
