"""Generation, as `kgen-infer` and `kgen run` offer it."""

import json
import signal
import subprocess

import numpy as np
import pytest
from models import error, tokens_of
from programs import BIN, generate, infer, run


def serve(tiny, requests, *flags):
    lines = "\ufeff" + "".join(json.dumps(request) + "\r\n" for request in requests)
    return [
        json.loads(line)
        for line in infer("generate", tiny.path, "--jsonl", "-", "--ignore-eos", *flags, stdin=lines).out.splitlines()
    ]


def assert_greedy(tiny, prompt, tokens):
    """Each token is the forward pass's likeliest, or within rounding of it."""
    logits = tiny.forward(prompt + tokens)[len(prompt) - 1 : -1]
    logits[:, 2] = -np.inf  # The stop token is never part of a reply.
    assert (logits.max(1) - logits[range(len(tokens)), tokens]).max() < 0.01


# huggingface/candle#3728: a stale position in a graph.
def test_a_long_reply_and_then_a_shorter_prompt_are_the_same_without_graphs(tiny):
    requests = [{"prompt_ids": tokens_of(20), "n": 300}, {"prompt_ids": tokens_of(3, 1), "n": 70}]
    replies = serve(tiny, requests, "-np", 1, "--temp", 0, "--seed", 1)
    assert replies == serve(tiny, requests, "-np", 1, "--temp", 0, "--seed", 1, "--no-graphs")
    for request, reply in zip(requests, replies, strict=True):
        assert (reply["generated_tokens"], reply["stop_reason"]) == (request["n"], "length")
        assert_greedy(tiny, request["prompt_ids"], reply["tokens"])


def test_graphs_plain_launches_and_two_runs_give_the_same_bits(tiny, tmp_path):
    def logits(*flags):
        report = infer(
            "bench",
            tiny.path,
            "-p",
            70,
            "-n",
            5,
            "-d",
            62,
            "-np",
            "1,3,11",
            "-r",
            2,
            "--json",
            "--logits-out",
            tmp_path / "l.npy",
            *flags,
        )
        return json.loads(report.out)["tests"], np.load(tmp_path / "l.npy")

    tests, first = logits()
    assert first.tobytes() == logits()[1].tobytes() == logits("--no-graphs")[1].tobytes()
    for test, row in zip(tests, first, strict=True):
        assert test["passes_not_replayed"] == 0, "a timed run captured a graph, or ran without one"
        assert error(row, tiny.forward(test["ids"])[-1]) < 1e-5


@pytest.mark.parametrize("context", [2048, 192], ids=["roomy", "so small that sequences give way"])
def test_sequences_that_join_and_leave_a_batch_get_their_own_tokens(tiny, context):
    requests = [
        {"id": f"r{i}", "prompt_ids": tokens_of(length, i), "n": n}
        for i, (length, n) in enumerate([(60, 9), (1, 14), (50, 30), (33, 2), (120, 11), (7, 1)])
    ]
    for request, reply in zip(
        requests, serve(tiny, requests, "-np", 4, "--temp", 0, "-ub", 48, "-c", context), strict=True
    ):
        assert (reply["id"], len(reply["tokens"])) == (request["id"], request["n"])
        assert_greedy(tiny, request["prompt_ids"], reply["tokens"])


# paiml/realizar#197
def test_a_failed_capture_falls_back_to_plain_launches(tiny):
    result = infer(
        "generate",
        tiny.path,
        "--prompt-ids",
        "5,6",
        "-n",
        4,
        "--temp",
        0,
        "--json",
        "--device",
        "sim:fail=cuGraphInstantiate_v2:801",
    )
    assert "one by one" in result.err
    assert_greedy(tiny, [5, 6], json.loads(result.out)["tokens"])


def test_sampling_follows_the_seed_and_the_distribution(tiny):
    settings = {"prompt_ids": [9], "n": 1, "temp": 0.5, "top_k": 3, "top_p": 1, "min_p": 0}
    drawn = [
        reply["tokens"][0]
        for reply in serve(tiny, [settings | {"seed": seed % 400} for seed in range(420)], "-np", 64, "-c", 4096)
    ]
    logits = tiny.forward([9])[0]
    best = np.argsort(-logits)[:3]
    assert drawn[400:] == drawn[:20] and set(drawn) == set(best)
    shares = np.exp(logits[best] / 0.5)
    assert [drawn.count(token) / 420 for token in best] == pytest.approx(shares / shares.sum(), abs=0.08)
    for narrow in ({"top_p": 0.01}, {"min_p": 1}):
        assert {reply["tokens"][0] for reply in serve(tiny, [settings | narrow] * 10)} == {best[0]}
    unrepeated = generate(tiny.path, [9], "-n", 30, "--repeat-penalty", 100)["tokens"]
    assert len(set(unrepeated)) == 30


def test_a_stop_token_ends_the_reply_and_a_full_context_does_too(tiny):
    prompt = next(
        p
        for seed in range(5000)
        if tiny.forward((p := tokens_of(2, seed)) + [int(tiny.forward(p)[-1].argmax())])[-1].argmax() == 2
    )
    reply = json.loads(infer("generate", tiny.path, "--prompt-ids", f"{prompt}", "--temp", 0, "--json").out)
    assert (reply["stop_reason"], len(reply["tokens"])) == ("end", 1)
    reply = generate(tiny.path, tokens_of(10), "-c", 13)
    assert (reply["stop_reason"], reply["prompt_tokens"], reply["generated_tokens"]) == ("context", 10, 4)


def test_standard_output_is_the_reply_alone_in_whole_characters(tiny):
    flags = ["generate", tiny.path, "-p", "héllo", "-n", 60, "--seed", 3, "--ignore-eos"]
    reply = json.loads(infer(*flags, "--json").out)
    assert infer(*flags).out == reply["text"] + "\n"
    raw = b"".join(b" " if token == 3 else bytes([token - 4]) for token in reply["tokens"] if token >= 3)
    assert reply["text"].replace("\ufffd", "") == raw.decode(errors="ignore")


def start(*arguments):
    return subprocess.Popen(
        [BIN / "kgen-infer", *arguments], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )


def test_a_closed_pipe_ends_quietly(tiny):
    with start("generate", tiny.path, "-p", "a", "--ignore-eos", "-c", "100000") as process:
        process.stdout.read(1)
        process.stdout.close()
        assert process.wait(60) == 0 and b"error" not in process.stderr.read()


def test_ctrl_c_stops_only_the_reply(tiny):
    with start("chat", tiny.path, "--ignore-eos", "-c", "100000", "-p", "hello") as process:
        process.stdout.read(1)
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[0].endswith(b"\n") and process.returncode == 0


def test_a_full_chat_drops_its_oldest_turns_and_says_so(tiny):
    result = infer(
        "chat", tiny.path, "-c", 128, "-n", 5, "--temp", 0, "-sys", "be kind", stdin="one\r\ntwo\nthree\nfour\nfive\n"
    )
    assert "oldest turns are dropped" in result.err
    assert "raise -c" in infer("chat", tiny.path, "-c", 64, stdin="x" * 100, status=1).err


def test_run_compiles_answers_and_leaves_the_bundle_in_the_cache(tiny, tmp_path):
    copy = tmp_path / "copy.gguf"
    copy.write_bytes(tiny.path.read_bytes())
    flags = ["-p", "hi", "-n", 4, "--temp", 0]
    assert "kgen model" in infer("generate", copy, *flags, status=1).err
    assert run("kgen", "run", copy, *flags).out == infer("generate", copy, "--chat", *flags).out
    assert run("kgen", "run", copy, "--raw", *flags).out == infer("generate", copy, *flags).out
    assert "kernel gate_up_0(" in run("kgen", "model", copy, "--emit", "ir").out


def test_the_profile_is_a_tree_and_a_trace(tiny, tmp_path):
    result = infer(
        "generate", tiny.path, "-p", "a", "-n", 3, "--ignore-eos", "--profile", "--trace", tmp_path / "t.json"
    )
    assert "+- gate_up" in result.err and "+- layer 0" in result.err
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    assert {"attend", "head"} < {event["name"] for event in events} and all(event["dur"] > 0 for event in events)
