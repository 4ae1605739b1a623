"""--profile. Only the structure is tested, and that the parts add up; no test holds a time against a limit."""

import json

import numpy as np
import pytest
from models import Tiny, tokens_of
from programs import infer

PHASES = ["hand_over", "prologue", "stream", "epilogue"]


@pytest.fixture(scope="module")
def stamped(tmp_path_factory, environment):
    return Tiny(tmp_path_factory.mktemp("stamped") / "m.gguf").write().compile("--phases")


def profile(model, trace):
    """The rows of one decode pass's tree by their labels, its whole text, and the events of its trace."""
    text = infer("bench", model.path, "-p", 0, "-n", 2, "--profile", "--trace", trace).err
    lines = [line for line in text.splitlines() if line.startswith(("+- ", "decode of"))]
    rows = {line[:30].removeprefix("+- ").strip(): line[30:].split() for line in lines}
    assert len(rows) == len(lines), "a role has several rows"
    return rows, text, json.loads(trace.read_text())["traceEvents"]


def test_phases_are_summed_by_role_and_add_up_to_the_pass(stamped, tmp_path):
    rows, text, _ = profile(stamped, tmp_path / "t.json")
    whole = np.array(rows.pop("decode of 1 token")[:6], float)
    roles = np.array([row[:6] for row in rows.values()], float)
    assert {"project", "attend", "gate_up", "down", "head"} < set(rows) and "hand-over" in text
    # The columns are the launches, the four phases and their sum, each rounded to a hundredth.
    assert np.allclose(roles.sum(0), whole, rtol=0, atol=0.005 * (len(roles) + 1))
    assert np.allclose(roles[:, 1:5].sum(1), roles[:, 5], rtol=0, atol=0.025)
    assert whole[5] > 0


def test_the_trace_has_each_launch_with_its_phases(stamped, tmp_path):
    rows, _, events = profile(stamped, tmp_path / "t.json")
    launches = [event for event in events if "function" in event["args"]]
    assert len(launches) == int(rows["decode of 1 token"][0])
    assert all(launch["args"][phase] >= 0 for launch in launches for phase in PHASES)
    assert {"prologue", "stream", "epilogue"} <= {event["name"] for event in events}
    for track in {launch["tid"] for launch in launches}:
        own = [launch for launch in launches if launch["tid"] == track]
        assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-6 for a, b in zip(own, own[1:], strict=False))


def test_a_pass_with_drafts_is_named_so_and_has_their_acceptance(stamped, tmp_path):
    text = infer("bench", stamped.path, "-p", 0, "-n", 0, "--verify", 4, "--trace", tmp_path / "t.json").err
    assert "verification of 4 tokens" in text and "+- accept" in text


def test_timestamps_change_no_logit(stamped, tiny):
    assert np.array_equal(stamped.logits(tokens_of(20)), tiny.logits(tokens_of(20)))


def test_a_bundle_without_timestamps_has_its_steps_timed_alone(tiny, tmp_path):
    rows, text, events = profile(tiny, tmp_path / "t.json")
    assert "gate_up" in rows and "kgen model --phases" in text and "hand-over" not in text
    assert {"attend", "head"} < {event["name"] for event in events} and all(event["dur"] > 0 for event in events)
