#!/usr/bin/env python3
"""Times `tokenfeed build` with GPT-2, from JSON Lines to finished shards, beside Python's `tokenizers`.

tokenfeed is timed as a whole process, with loading the tokenizer and syncing to disk. The peers get
a head start: neither is charged for starting Python or loading the tokenizer, 0.23 only encodes texts
that are already in memory (a sample, as it is slow), and 1.0 does not sync. Rates are in bytes of text.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from itertools import islice
from pathlib import Path
from typing import Any, cast

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "scripts"))
import peers

MODEL = "openai-community/gpt2"
END_OF_TEXT = 50256
BATCH = 1000


def encode_only(corpus: Path) -> float:
    """The seconds that tokenizers 0.23 needs for a byte, on a sample from all over the corpus."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_pretrained(MODEL)
    with corpus.open("rb") as lines:
        texts = [json.loads(line)["text"] for line in islice(lines, 0, None, 53)]
    start = time.perf_counter()
    for at in range(0, len(texts), BATCH):
        tokenizer.encode_batch_fast(texts[at : at + BATCH], add_special_tokens=False)
    return (time.perf_counter() - start) / sum(len(text.encode()) for text in texts)


def encode_and_write(corpus: Path) -> float:
    """The seconds that tokenizers 1.0 needs to turn the corpus into a file of tokens."""
    import numpy as np
    from tokenizers import Tokenizer

    tokenizer = cast(Any, Tokenizer.from_pretrained(MODEL)).compile()  # only 1.0 has this
    end = np.array([END_OF_TEXT])
    start = time.perf_counter()
    with corpus.open("rb") as lines, corpus.with_name("theirs.bin").open("wb") as out:
        while texts := [json.loads(line)["text"] for line in islice(lines, BATCH)]:
            encodings = tokenizer.encode_batch(texts, add_special_tokens=False)
            arrays = [part for encoding in encodings for part in (np.from_dlpack(encoding.ids_dlpack), end)]
            out.write(np.concatenate(arrays, dtype=np.uint16, casting="unsafe").data)
    return time.perf_counter() - start


def peer(python: Path, job: str, corpus: Path) -> float:
    return float(subprocess.check_output([python, __file__, "--peer", job, corpus]))


def build(binary: Path, corpus: Path, out: Path) -> tuple[float, float]:
    """Seconds, and the peak of resident memory in MiB."""
    shutil.rmtree(out, ignore_errors=True)
    command = [str(binary), "build", str(corpus), "--out", str(out), "--tokenizer", MODEL]
    # A child's peak starts from its parent's size, so the corpus is made by another process.
    start = time.perf_counter()
    _, status, usage = os.wait4(
        subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL).pid, 0
    )
    if status:
        sys.exit(f"this failed: {' '.join(command)}")
    return time.perf_counter() - start, usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)


def prepare(corpus: Path, folders: list[Path], size: int) -> None:
    """Writes the distinct documents under `folders` as often as it takes to reach `size`."""
    texts = list(dict.fromkeys(peers.documents(folders)))
    lines, once = peers.json_lines(texts), sum(len(text.encode()) for text in texts)
    copies = -(-size // len(lines))
    corpus.parent.mkdir(parents=True, exist_ok=True)
    with corpus.open("wb") as out:
        out.writelines([lines] * copies)
        os.fsync(out)
    corpus.with_suffix(".json").write_text(json.dumps({"distinct": once, "copies": copies}))


def main() -> None:
    if sys.argv[1:2] == ["--peer"]:
        return print({"encode": encode_only, "write": encode_and_write}[sys.argv[2]](Path(sys.argv[3])))
    parser = peers.parser(__doc__)
    parser.add_argument("--gigabytes", type=float, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--work", type=Path, default=peers.ROOT / "target" / "build-bench", help="keeps the corpus"
    )
    parser.add_argument("--prepare", action="store_true", help="only write the corpus and install the peers")
    args = parser.parse_args()
    old, new = (peers.python_with(f"tokenizers=={version}", "numpy") for version in ["0.23.3", "1.0.0"])
    corpus, out = args.work / "corpus.jsonl", args.work / "ours"
    if args.prepare:
        return prepare(corpus, args.text, int(args.gigabytes * 1e9))
    if not corpus.with_suffix(".json").exists():
        subprocess.run([sys.executable, *sys.argv, "--prepare"], check=True)
    made = json.loads(corpus.with_suffix(".json").read_text())
    size = made["distinct"] * made["copies"]
    print(f"{size / 1e6:.0f} MB of text, in {made['copies']} copies; {os.cpu_count()} cores")

    rounds = []
    for _ in range(args.rounds):
        seconds, memory = build(args.binary, corpus, out)
        rounds.append((seconds, peer(old, "encode", corpus) * size, peer(new, "write", corpus), memory))
    with (args.work / "theirs.bin").open("rb") as theirs:
        for shard in sorted(out.glob("*.npy")):
            tokens = shard.read_bytes()[128:]
            assert theirs.read(len(tokens)) == tokens, f"{shard} differs from the peer's tokens"
        assert not theirs.read(1)
    *times, memories = zip(*rounds, strict=True)
    ours, encode, write = (size / statistics.median(column) / 1e6 for column in times)
    print(f"tokenfeed build                 {ours:6.1f} MB/s, {max(memories):.0f} MiB (goal: under 512)")
    print(f"tokenizers 0.23, encoding alone {encode:6.1f} MB/s, ratio {ours / encode:.1f} (goal: 15)")
    print(f"tokenizers 1.0, with writing    {write:6.1f} MB/s, ratio {ours / write:.2f} (goal: 1)")


if __name__ == "__main__":
    main()
