"""How requests and the server itself start and end."""

import json
import re
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from programs import BIN
from served_models import CONTEXT, POISON
from servers import (
    ENDLESS,
    HOST,
    INFER,
    PATIENCE,
    Server,
    events_of,
    message_of,
    read_to_end,
    response_on,
    wait_until,
)

LEFT = 'requests_total{status="499"}'


def failure_of(*arguments):
    done = subprocess.run([INFER, "serve", *map(str, arguments)], capture_output=True, text=True, timeout=PATIENCE)
    return done.returncode, done.stderr


@pytest.mark.threads
def test_many_clients_of_all_kinds_at_once(server):
    def chat(number, stream=False):
        reply = server.chat([{"role": "user", "content": str(number % 3)}], max_tokens=3, stream=stream, logprobs=True)
        return [entry.bytes for chunk in (reply if stream else [reply]) for entry in chunk.choices[0].logprobs.content]

    def client(number):
        with server.begin(ENDLESS | {"stream": number % 2 == 0}):
            assert server.post("/v1/chat/completions", {"messages": number}, 400)["error"]["param"] == "messages"
        assert len(server.post("/tokenize", {"content": "a" * number})["tokens"]) == number + 1
        assert server.metrics()["sequences_running"] <= 4
        return chat(number, stream=number % 2 == 1)

    with ThreadPoolExecutor(12) as pool:
        replies = list(pool.map(client, range(1, 13)))
    assert replies == [chat(number) for number in (1, 2, 3)] * 4
    metrics = server.wait_for_idle()
    assert metrics["pages_free"] + metrics["pages_cached"] == CONTEXT / 64


@pytest.mark.threads
@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_frees_its_pages(server, stream):
    before = server.wait_for_idle()
    with server.begin(ENDLESS | {"stream": stream, "n": 4}):
        assert server.wait_for(sequences_running=4)["pages_used"] > 0
        with server.begin(ENDLESS | {"stream": stream}):
            server.wait_for(sequences_waiting=1)
        server.wait_for(sequences_running=4, sequences_waiting=0)
    after = server.wait_for_idle()
    assert after["pages_free"] + after["pages_cached"] == CONTEXT / 64
    assert after[LEFT] - before.get(LEFT, 0) == 2


@pytest.mark.threads
def test_logits_that_are_not_finite_fail_one_request_alone(server):
    wanted = server.complete("b", max_tokens=4).choices[0].text
    with server.begin(ENDLESS):
        server.wait_for(sequences_running=1)
        for stream in (False, True):
            with pytest.raises(openai.InternalServerError, match="logit"):
                server.complete([5, POISON], max_tokens=4, stream=stream, n=2)
        chunks = server.complete("a", max_tokens=4, stream=True, logit_bias={str(POISON): 100})
        assert next(chunks).choices[0].finish_reason is None
        with pytest.raises(openai.APIError, match="logit"):
            list(chunks)
        assert server.complete("b", max_tokens=4).choices[0].text == wanted
        server.wait_for(sequences_running=1)
    server.wait_for_idle()


@pytest.mark.threads
def test_a_full_queue_refuses_and_sigterm_finishes_what_it_holds(plain):
    with Server(plain.path, "-np", 1, "--max-queue", 1) as server, server.connect() as idle:
        assert server.post("/v1/completions", ENDLESS | {"n": 3}, 400)["error"]["param"] == "n"
        with server.begin(ENDLESS):
            server.wait_for(sequences_running=1)
            waiting = server.begin(ENDLESS | {"max_tokens": 5, "stream": True})
            server.wait_for(sequences_waiting=1)
            with pytest.raises(openai.RateLimitError, match="--max-queue"):
                server.chat()
            server.stop()
            assert read_to_end(idle) == b""
            assert wait_until(lambda: "Stopping" in server.log())
        with waiting, response_on(waiting) as response:
            *_, last, done = events_of(response.read())
        assert (last["timings"]["predicted_n"], done, response.getheader("Connection")) == (5, "[DONE]", "close")


def test_a_second_signal_stops_at_once(plain):
    with Server(plain.path, "-np", 1, status=-signal.SIGINT) as server, server.begin(ENDLESS) as connection:
        server.wait_for(sequences_running=1)
        server.process.send_signal(signal.SIGINT)
        wait_until(lambda: "Stopping" in server.log())
        server.process.send_signal(signal.SIGINT)
        assert read_to_end(connection) == b""


@pytest.mark.threads
def test_a_lost_device_fails_the_requests_and_health_and_the_process(plain):
    with Server(plain.path, "-np", 1, "--device", "sim:fail=cuGraphLaunch:700:6", status=1) as server:
        # As /health follows on the same connection, it is asked before the server goes, however slow this test is.
        health = b"GET /health HTTP/1.1\r\nConnection: close\r\n\r\n"
        with server.connect(message_of("/v1/completions", ENDLESS | {"stream": True}) + health) as connection:
            stream, verdict = read_to_end(connection).decode().split("HTTP/1.1 ")[1:]
        error = json.loads(re.findall("data: (.*)", stream)[-1])["error"]
        assert error["type"] == "unavailable_error" and "ILLEGAL_ADDRESS" in error["message"]
        assert verdict.startswith("503") and "ILLEGAL_ADDRESS" in verdict
        assert wait_until(lambda: "ILLEGAL_ADDRESS" in server.log())


def test_a_busy_port_is_told_before_the_model_is_read():
    with socket.create_server((HOST, 0)) as taken:
        status, message = failure_of("missing.gguf", "--port", taken.getsockname()[1])
    assert status == 1 and "Address already in use. Choose another --port" in message


def test_a_wider_address_with_no_key_is_warned_of():
    # With no model it ends before it has taken any connection.
    flags = ["missing.gguf", "--port", 0]
    assert "Give --api-key" in failure_of(*flags, "--host", "0.0.0.0")[1]
    assert "warning" not in failure_of(*flags, "--host", "0.0.0.0", "--api-key", "k")[1]
    assert "warning" not in failure_of(*flags)[1]


@pytest.mark.parametrize(
    "flags, status, cause",
    [
        (["--api-key", ""], 2, "--api-key has no key"),
        (["--host", ""], 1, "--host is ''"),
        (["-np", 257], 2, "--parallel"),
        (["-l", "5"], 2, "15043+1"),
        (["-l", "5+inf"], 2, "15043+1"),
        (["-l", "9999+1", "-np", 1], 1, "9999"),
        (["--stop", ""], 2, "--stop is ''"),
        (["--kernels", "missing.kgb"], 1, "missing.kgb"),
    ],
)
def test_a_bad_flag_ends_the_start(plain, flags, status, cause):
    got, message = failure_of(plain.path, "--port", 0, *flags)
    assert got == status and cause in message and "Listening" not in message


def test_kgen_serve_needs_no_bundle(plain, tmp_path):
    (tmp_path / "m.gguf").write_bytes(plain.path.read_bytes())
    with Server(tmp_path / "m.gguf", "-np", 1, program=BIN / "kgen") as server:
        assert server.chat(max_tokens=2, extra_body={"ignore_eos": True}).usage.completion_tokens == 2
