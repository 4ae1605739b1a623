"""A server that speculates sends several tokens a pass, and counts them."""

import pytest
from served_models import CONTEXT, byte_token
from servers import ENDLESS, Server

LOOP = {"prompt": "a" * 20, "logit_bias": {byte_token("a"): 50}}


def test_drafts_are_streamed_counted_and_cancelled(plain):
    with Server(plain.path, "-np", 2, "--draft-max", 8) as server:
        chunks = list(server.complete(**LOOP, max_tokens=25, stream=True))
        assert "".join(chunk.choices[0].text for chunk in chunks) == "a" * 25
        assert (chunks[-1].timings["draft_n"], chunks[-1].timings["draft_n_accepted"]) == (21, 21)
        assert server.wait_for_idle()["passes_total"] == 4

        other = server.complete(LOOP["prompt"], max_tokens=9, logit_bias=LOOP["logit_bias"], frequency_penalty=2)
        metrics = server.wait_for_idle()
        assert other.timings["draft_n"] > other.timings["draft_n_accepted"]
        assert metrics["drafted_tokens_total"] == 21 + other.timings["draft_n"]
        assert metrics["accepted_tokens_total"] == 21 + other.timings["draft_n_accepted"]
        rate = metrics["accepted_tokens_total"] / metrics["drafted_tokens_total"]
        assert metrics["acceptance_rate"] == pytest.approx(rate)

        with server.begin(ENDLESS | LOOP | {"n": 2}):
            server.wait_for(sequences_running=2)
        metrics = server.wait_for_idle()
        assert metrics["pages_free"] + metrics["pages_cached"] == CONTEXT / 64
