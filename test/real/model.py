"""SmolLM2-135M-Instruct against transformers and llama.cpp: model.py FOLDER LLAMA_PREFIX

FOLDER holds f16.gguf from scripts/get_model.py, and Q8_0.gguf and Q4_K_M.gguf from llama-quantize. LLAMA_PREFIX is
where llama.cpp is installed. kgen runs on $KGEN_DEVICE; the simulator takes some ten minutes.
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

HERE = Path(__file__).resolve().parent
KGEN = HERE.parents[1] / "build/bin/kgen"
NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
folder, llama = map(Path, sys.argv[1:])


def kgen(kind, ids, *flags):
    command = [KGEN, "run", folder / f"{kind}.gguf", "-c", "256", "--prompt-ids", ",".join(map(str, ids)), *flags]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout


def kgen_logits(kind, ids):
    kgen(kind, ids, "-n", "0", "--logits-out", folder / "logits.npy")
    return np.load(folder / "logits.npy")


def llama_logits(kind, ids):
    raw = subprocess.run(
        [folder / "llama_logits", folder / f"{kind}.gguf", *map(str, ids)], check=True, capture_output=True
    )
    return np.frombuffer(raw.stdout, "f4").reshape(len(ids), -1)


def divergence(wanted, got):
    p, q = (torch.tensor(logits).double().log_softmax(-1) for logits in (wanted, got))
    return float((p.exp() * (p - q)).sum(-1).mean())


subprocess.run(
    [
        "cc",
        HERE / "llama_logits.c",
        f"-I{llama}/include",
        f"-L{llama}/lib",
        f"-Wl,-rpath,{llama}/lib",
        "-lllama",
        "-lggml",
        "-o",
        folder / "llama_logits",
    ],
    check=True,
)
tokenizer, model = AutoTokenizer.from_pretrained(NAME), AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float)
ids = tokenizer(" ".join((HERE.parents[1] / "LICENSE").read_text().split()))["input_ids"][:128]
with torch.no_grad():
    wanted = model(torch.tensor([ids])).logits[0].numpy()

checks = []
ours = kgen_logits("f16", ids)
print(
    f"f16: KL {divergence(wanted, ours):.2e} from transformers,",
    f"{divergence(llama_logits('f16', ids), ours):.2e} from llama.cpp",
    flush=True,
)
checks.append(divergence(wanted, ours) <= 1e-4)
for kind in ("Q8_0", "Q4_K_M"):
    own, theirs = divergence(wanted, kgen_logits(kind, ids)), divergence(wanted, llama_logits(kind, ids))
    print(f"{kind}: KL from the f16 model {own:.2e}; llama.cpp's {theirs:.2e}; ratio {own / theirs:.2f}", flush=True)
    checks.append(own <= 1.1 * theirs)

prompt = tokenizer("The history of the printing press begins")["input_ids"]
greedy = model.generate(torch.tensor([prompt]), max_new_tokens=32, do_sample=False)[0, len(prompt) :].tolist()
checks.append(json.loads(kgen("f16", prompt, "-n", "32", "--temp", "0", "--json"))["tokens"] == greedy)
print(f"{len(greedy)} greedy tokens", "equal" if checks[-1] else "differ from", "transformers'")
sys.exit(0 if all(checks) else 1)
