#!/usr/bin/env python3
"""Times `tokenfeed build` with GPT-2, from JSON Lines to finished shards, beside gigatoken and `tokenizers`.

tokenfeed is timed as a whole process, with loading the tokenizer and syncing to disk. The peers get
a head start: none is charged for starting Python or loading the tokenizer. gigatoken only encodes the file
into memory, tokenizers 0.23 only encodes texts that are already in memory (a sample, as it is slow), and
1.0 does not sync. Rates are in bytes of text, and each ratio is the median of the rounds' own ratios.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from itertools import cycle, islice
from pathlib import Path
from typing import Any, cast

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "scripts"))
import peers

MODEL = "openai-community/gpt2"
END_OF_TEXT = 50256
BATCH = 1000


def text_bytes(corpus: Path) -> int:
    return int(json.loads(corpus.with_suffix(".json").read_text())["bytes"])


def encode_file(corpus: Path) -> float:
    """The seconds that gigatoken needs to turn the corpus into tokens in memory. They are saved after."""
    import awkward
    import gigatoken
    import numpy as np
    from huggingface_hub import hf_hub_download

    tokenizer = gigatoken.Tokenizer(hf_hub_download(MODEL, "tokenizer.json"))
    start = time.perf_counter()
    documents = tokenizer.encode_files(gigatoken.JsonlFileSource([str(corpus)], field="text"))
    seconds = time.perf_counter() - start
    if not (out := corpus.with_name("gigatoken.bin")).exists():
        tokens, ends = awkward.flatten(documents).to_numpy(), awkward.num(documents).to_numpy().cumsum()
        np.insert(tokens.astype(np.uint16), ends, END_OF_TEXT).tofile(out)
    return seconds


def encode_only(corpus: Path) -> float:
    """The seconds that tokenizers 0.23 needs for the corpus, going by a sample from all over it."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_pretrained(MODEL)
    with corpus.open("rb") as lines:
        texts = [json.loads(line)["text"] for line in islice(lines, 0, None, 53)]
    start = time.perf_counter()
    for at in range(0, len(texts), BATCH):
        tokenizer.encode_batch_fast(texts[at : at + BATCH], add_special_tokens=False)
    return (time.perf_counter() - start) * text_bytes(corpus) / sum(len(text.encode()) for text in texts)


def encode_and_write(corpus: Path) -> float:
    """The seconds that tokenizers 1.0 needs to turn the corpus into a file of tokens."""
    import numpy as np
    from tokenizers import Tokenizer

    tokenizer = cast(Any, Tokenizer.from_pretrained(MODEL)).compile()  # only 1.0 has this
    end = np.array([END_OF_TEXT])
    start = time.perf_counter()
    with corpus.open("rb") as lines, corpus.with_name("tokenizers.bin").open("wb") as out:
        while texts := [json.loads(line)["text"] for line in islice(lines, BATCH)]:
            encodings = tokenizer.encode_batch(texts, add_special_tokens=False)
            arrays = [part for encoding in encodings for part in (np.from_dlpack(encoding.ids_dlpack), end)]
            out.write(np.concatenate(arrays, dtype=np.uint16, casting="unsafe").data)
    return time.perf_counter() - start


# Each peer's package, the function that times it, and the least ratio that tokenfeed aims for.
PEERS = {
    "gigatoken 0.10, encoding alone": ("gigatoken==0.10.*", encode_file, 1),
    "tokenizers 0.23, encoding alone": ("tokenizers==0.23.3", encode_only, 15),
    "tokenizers 1.0, with writing": ("tokenizers==1.0.0", encode_and_write, 1),
}


def python_of(name: str) -> Path:
    return peers.python_with(PEERS[name][0], "numpy", "huggingface_hub")


def peer(name: str, corpus: Path) -> float:
    seconds = float(subprocess.check_output([python_of(name), __file__, "--peer", name, corpus]))
    os.sync()  # Or the next turn would wait for this one's file.
    return seconds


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
    """Writes `size` bytes of distinct documents from `folders`, and repeats them only if they are too few."""
    texts = list(dict.fromkeys(peers.documents(folders)))
    corpus.parent.mkdir(parents=True, exist_ok=True)
    written = 0
    with corpus.open("wb") as out:
        for text in cycle(texts):
            out.write(peers.json_lines([text]))
            if (written := written + len(text.encode())) >= size:
                break
        os.fsync(out)
    distinct = min(written, sum(len(text.encode()) for text in texts))
    corpus.with_suffix(".json").write_text(json.dumps({"bytes": written, "distinct": distinct}))


def check_ids(shards: Path, tokens: Path) -> None:
    with tokens.open("rb") as theirs:
        for shard in sorted(shards.glob("*.npy")):
            ours = shard.read_bytes()[128:]
            assert theirs.read(len(ours)) == ours, f"{shard} differs from {tokens}"
        assert not theirs.read(1), f"{tokens} has more tokens"


def main() -> None:
    if sys.argv[1:2] == ["--peer"]:
        return print(PEERS[sys.argv[2]][1](Path(sys.argv[3])))
    parser = peers.parser(__doc__)
    parser.add_argument("--gigabytes", type=float, default=0.55)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument(
        "--work", type=Path, default=peers.ROOT / "target" / "build-bench", help="keeps the corpus"
    )
    parser.add_argument("--prepare", action="store_true", help="only write the corpus and install the peers")
    args = parser.parse_args()
    corpus, out = args.work / "corpus.jsonl", args.work / "ours"
    if args.prepare:
        for name in PEERS:
            python_of(name)
        return prepare(corpus, args.text, int(args.gigabytes * 1e9))
    if not corpus.with_suffix(".json").exists():
        subprocess.run([sys.executable, *sys.argv, "--prepare"], check=True)
    size, distinct = text_bytes(corpus), json.loads(corpus.with_suffix(".json").read_text())["distinct"]
    print(f"{size / 1e6:.0f} MB of text, of which {distinct / 1e6:.0f} are distinct; {os.cpu_count()} cores")

    their_tokens = [args.work / "gigatoken.bin", args.work / "tokenizers.bin"]
    for tokens in their_tokens:
        tokens.unlink(missing_ok=True)
    rounds = [
        (*build(args.binary, corpus, out), *(peer(name, corpus) for name in PEERS))
        for _ in range(args.rounds)
    ]
    for tokens in their_tokens:
        check_ids(out, tokens)

    def rate(times: tuple[float, ...]) -> str:
        return f"{size / statistics.median(times) / 1e6:6.1f} MB/s"

    ours, memories, *theirs = zip(*rounds, strict=True)
    print(f"{'tokenfeed build':32} {rate(ours)}, {max(memories):.0f} MiB (goal: under 512)")
    for (name, (_, _, goal)), times in zip(PEERS.items(), theirs, strict=True):
        ratios = [their / our for their, our in zip(times, ours, strict=True)]
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        print(f"{name:32} {rate(times)}, ratio {statistics.median(ratios):.2f} ({spread}; goal: {goal})")


if __name__ == "__main__":
    main()
