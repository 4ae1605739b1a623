"""SmolLM2-135M-Instruct against transformers and llama.cpp: model.py FOLDER LLAMA_PREFIX

FOLDER holds f16.gguf from scripts/get_model.py, and Q8_0.gguf and Q4_K_M.gguf from llama-quantize. LLAMA_PREFIX is
where llama.cpp is installed. kgen runs on $KGEN_DEVICE; the simulator takes some ten minutes.
"""

import json
import sys
from pathlib import Path

import torch
from comparison import LICENCE, divergence, kgen_logits, kgen_run, loses_as_little, prompt_ids
from llama_cpp import LlamaCpp
from transformers import AutoModelForCausalLM, AutoTokenizer

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
folder, llama = map(Path, sys.argv[1:])
peer, exact = LlamaCpp(llama, folder), folder / "f16.gguf"
tokenizer, model = AutoTokenizer.from_pretrained(NAME), AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float)
ids = tokenizer(LICENCE)["input_ids"][:128]
with torch.no_grad():
    wanted = model(torch.tensor([ids])).logits[0].numpy()

checks = []
ours = kgen_logits(exact, ids)
print(
    f"f16: KL {divergence(wanted, ours):.2e} from transformers,",
    f"{divergence(peer.logits(exact, ids), ours):.2e} from llama.cpp",
    flush=True,
)
checks.append(divergence(wanted, ours) <= 1e-4)
for kind in ("Q8_0", "Q4_K_M"):
    quantised = folder / f"{kind}.gguf"
    checks.append(loses_as_little(kind, wanted, kgen_logits(quantised, ids), peer.logits(quantised, ids)))

prompt = tokenizer("The history of the printing press begins")["input_ids"]
greedy = model.generate(torch.tensor([prompt]), max_new_tokens=32, do_sample=False)[0, len(prompt) :].tolist()
checks.append(json.loads(kgen_run(exact, *prompt_ids(prompt), "-n", "32", "--temp", "0", "--json"))["tokens"] == greedy)
print(f"{len(greedy)} greedy tokens", "equal" if checks[-1] else "differ from", "transformers'")
sys.exit(0 if all(checks) else 1)
