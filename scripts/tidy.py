#!/usr/bin/env python3
"""Runs clang-tidy on the C++ sources named, with the flags of build/compile_commands.json.

Most of clang-tidy's time goes into headers, so sources with the same flags are joined into batches that read them once.
Only a clean result is taken from a batch. A source that it does not clear is checked alone, and that result counts.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build"
TIDY = ["clang-tidy-22", "--quiet", f"--config-file={ROOT / '.clang-tidy'}"]
LARGEST_BATCH = 16

ANONYMOUS_NAMESPACE = re.compile(r"^namespace \{$(.*?)^\}  // namespace$", re.MULTILINE | re.DOTALL)
# In formatted code, a declaration at namespace scope starts in the first column.
DECLARED_NAME = re.compile(r"^(?:template <.*?> )?(?=[\w\[])[^(={\n]*?(\w+)(?:\(| =|\{| \{| :|;|\[)", re.MULTILINE)
# A using-declaration ends its batch, because a use in a later source would hide that it is unused.
USING_DECLARATION = re.compile(r"^using [\w:]+;", re.MULTILINE)
ERROR = re.compile(r"^(.+?):(\d+):\d+: error: ", re.MULTILINE)


@dataclass
class Batch:
    flags: list[str] | None  # None leaves it to clang-tidy to find the flags of a source that the build lacks.
    sources: list[Path] = field(default_factory=list)
    private_names: set[str] = field(default_factory=set)
    is_open: bool = True


def flags_of(command: str) -> list[str]:
    """Leaves out the command's files, and the precompiled header, which clang-tidy cannot read."""
    words = iter(shlex.split(command)[1:])
    flags = []
    for word in words:
        if word in ("-o", "-c", "-include", "-Xclang"):
            next(words)
        else:
            flags.append(word)
    return flags


def make_batches(sources: list[Path]) -> list[Batch]:
    """Keeps apart the sources that use one name for different things of their own."""
    commands = json.loads((BUILD / "compile_commands.json").read_text())
    known_flags = {Path(entry["file"]).resolve(): flags_of(entry["command"]) for entry in commands}
    batches: list[Batch] = []
    for source in sources:
        text = source.read_text()
        flags = known_flags.get(source)
        # A macro may configure a header that another source has already included, and a batch can hold only one main.
        if flags is None or "#define " in text or "\nint main(" in text:
            batches.append(Batch(flags, [source], is_open=False))
            continue
        names = set(DECLARED_NAME.findall("\n".join(ANONYMOUS_NAMESPACE.findall(text))))
        names -= {"TEST", "TEST_F", "TEST_P", "INSTANTIATE_TEST_SUITE_P", "static_assert"}
        for batch in batches:
            if batch.is_open and batch.flags == flags and not batch.private_names & names:
                break
        else:
            batch = Batch(flags)
            batches.append(batch)
        batch.sources.append(source)
        batch.private_names |= names
        batch.is_open = len(batch.sources) < LARGEST_BATCH and not USING_DECLARATION.search(text)
    return batches


def tidy(source: Path, flags: list[str] | None) -> subprocess.CompletedProcess[str]:
    how = ["-p", str(BUILD)] if flags is None else ["--", *flags]
    return subprocess.run([*TIDY, source, *how], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def suspects_in(batch: Batch) -> list[Path]:
    """Checks the sources as one, and gives those that this does not clear."""
    texts = [source.read_text() + "\n" for source in batch.sources]
    # The text is copied rather than included, because some checks look only at the main file.
    with tempfile.NamedTemporaryFile("w", suffix=".cpp") as joined:
        joined.write("".join(texts))
        joined.flush()
        result = tidy(Path(joined.name), batch.flags)
    if result.returncode == 0:
        return []
    errors = ERROR.findall(result.stdout)
    # Checks may not have run after a crash or the compiler's own error, and any source may cause a header's finding.
    if (
        result.returncode != 1
        or not errors
        or "[clang-diagnostic-" in result.stdout
        or any(path != joined.name for path, _ in errors)
    ):
        print(f"The batch of {batch.sources[0]} failed as a whole, so its sources are checked alone", flush=True)
        return batch.sources
    source_of_line = [
        source for source, text in zip(batch.sources, texts, strict=True) for _ in range(text.count("\n"))
    ]
    return sorted({source_of_line[int(line) - 1] for _, line in errors})


def passes(batch: Batch) -> bool:
    alone = suspects_in(batch) if len(batch.sources) > 1 else batch.sources
    results = [tidy(source, batch.flags) for source in alone]
    failures = [result.stdout for result in results if result.returncode != 0]
    print("".join(failures), end="", flush=True)
    return not failures


def main() -> int:
    batches = make_batches([Path(name).resolve() for name in sys.argv[1:]])
    # The largest go first, so that all cores finish together.
    batches.sort(key=lambda batch: len(batch.sources), reverse=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(passes, batches))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
