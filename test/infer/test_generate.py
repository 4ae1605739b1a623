"""Generation, as `kgen-infer` and `kgen run` offer it."""

import json
import signal
import subprocess

import numpy as np
import pytest
from models import error, tokens_of
from programs import BIN, generate, infer, json_lines, run


def serve(tiny, requests, *flags):
    """From a file, whose requests share their passes in the same way on every run."""
    file = tiny.path.with_name("requests.jsonl")
    file.write_bytes(("\ufeff" + "".join(json.dumps(request) + "\r\n" for request in requests)).encode())
    return json_lines(infer("generate", tiny.path, "--jsonl", file, "--ignore-eos", *flags).out)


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


def test_a_stop_string_ends_the_text_before_it(tiny):
    request = {"prompt_ids": [9], "n": 30, "seed": 1, "logit_bias": [[ord(letter) + 4, 100] for letter in "ab"]}
    whole, cut = serve(tiny, [request, request | {"stop": ["zz", "ab"]}], "-np", 1)
    assert (cut["stop_reason"], cut["text"]) == ("string", whole["text"][: whole["text"].index("ab")])
    flags = ["-l", f"{ord('a') + 4}+100", "--stop", "aaa", "-n", 9]
    assert infer("chat", tiny.path, *flags, stdin="hi\n").out == "\n"


def test_log_probabilities_come_where_they_are_asked_for(tiny):
    request = {"prompt_ids": [5, 6], "n": 3, "seed": 2}
    plain, asked, alone = serve(tiny, [request, request | {"logprobs": 2}, request | {"logprobs": 0}])
    assert "logprobs" not in plain and [entry["top_logprobs"] for entry in alone["logprobs"]] == [[], [], []]
    logits = tiny.forward([5, 6, *asked["tokens"]])[1:-1]
    exact = logits - np.log(np.exp(logits).sum(1, keepdims=True))
    for token, entry, row in zip(asked["tokens"], asked["logprobs"], exact, strict=True):
        entries = [entry, *entry["top_logprobs"]]
        tokens = [token, *np.argsort(-row)[:2]]
        assert [one["token"] for one in entries] == tokens
        assert [one["logprob"] for one in entries] == pytest.approx(row[tokens], abs=0.01)


def test_a_reply_counts_the_tokens_that_were_cached(tiny):
    request = {"prompt_ids": tokens_of(80), "n": 1}
    replies = serve(tiny, [request, request, request | {"cache_prompt": False}], "-np", 1)
    assert [reply["cached_tokens"] for reply in replies] == [0, 64, 0]


def start(*arguments):
    return subprocess.Popen(
        [BIN / "kgen-infer", *arguments], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )


def test_standard_input_is_answered_line_by_line(tiny):
    with start("generate", tiny.path, "--jsonl", "-", "--temp", "0", "--ignore-eos") as process:

        def answer_to(text):
            process.stdin.write(text.encode())
            process.stdin.flush()
            return json.loads(process.stdout.readline())

        # The start of the next line does not hold this one's reply back.
        first = answer_to('\ufeff{"prompt_ids": [5, 6], "n": 3}\r\n\r\n{"id": "bad", ')
        assert first["tokens"] == generate(tiny.path, [5, 6], "-n", 3)["tokens"]
        bad = answer_to('"prompt_ids": [260]}\n')
        assert (bad["id"], bad["line"], bad["stop_reason"]) == ("bad", 3, "error") and "260" in bad["error"]
        assert "16 MiB" in answer_to("x" * (17 << 20) + "\n")["error"]
        out, err = process.communicate(b'{"id": 5, "prompt": "a", "n": 9}\n{\n{"id": 7, "prompt": "a", "n": 1}')
    assert [(one.get("id"), one["stop_reason"]) for one in json_lines(out.decode())] == [
        (5, "length"),
        (None, "error"),
        (7, "length"),
    ]
    assert process.returncode == 1 and b"-:6: error: this is not JSON" in err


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


def test_run_compiles_answers_and_leaves_the_bundle_in_the_cache(tiny, tmp_path, monkeypatch):
    # Another test may have left this model's bundle in the shared cache.
    monkeypatch.setenv("KGEN_CACHE_DIR", str(tmp_path / "cache"))
    copy = tmp_path / "copy.gguf"
    copy.write_bytes(tiny.path.read_bytes())
    flags = ["-p", "hi", "-n", 4, "--temp", 0]
    assert "kgen model" in infer("generate", copy, *flags, status=1).err
    assert run("kgen", "run", copy, *flags).out == infer("generate", copy, "--chat", *flags).out
    assert run("kgen", "run", copy, "--raw", *flags).out == infer("generate", copy, *flags).out
    assert "kernel gate_up_0(" in run("kgen", "model", copy, "--emit", "ir").out
