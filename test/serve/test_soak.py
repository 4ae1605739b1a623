"""The soak of bench/serving.py, at a size for the simulator."""

import json
import subprocess
import sys

from programs import ROOT


def test_every_request_is_answered_and_no_page_is_lost(plain, tmp_path):
    command = [sys.executable, ROOT / "bench/serving.py", "--tiny", "--only", "soak", "--real-model", plain.path]
    command += ["--target", "native", "--model-flags=--no-cubin", "--timeout", "300"]
    subprocess.run([*command, "--folder", tmp_path, "--json", tmp_path / "rows.json"], check=True)
    values = {row["work"]: row["value"] for row in json.loads((tmp_path / "rows.json").read_text())["rows"]}
    assert values["soak, requests not answered"] == values["soak, pages lost"] == 0
    assert values["soak, greedy replies that start as they do alone"] == 100
