#!/usr/bin/env python3
"""Times `tokenfeed find --text` beside `verify`, on real text as GPT-2's tokens, and checks what it finds.

A passage is planted across the end of a shard. It must be found in just the steps in which `dump` delivers
it, also after a change of course. Each command is timed as a whole process, with loading the tokenizer, and
each ratio is the median of the rounds' own. With --earlier, it also times the build beside that binary's,
which records no origins.
"""

import json
import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "scripts"))
import peers

MODEL = "openai-community/gpt2"
PASSAGE = "Which quetzal pelican outlived the ninth marmalade lighthouse keeper of Zanzibar?"


class Command:
    def __init__(self, binary: Path, work: Path) -> None:
        self.binary, self.work = binary.absolute(), work

    def output(self, line: str, *words: str) -> bytes:
        arguments = [str(self.binary), *line.split(), *words]
        return subprocess.run(arguments, cwd=self.work, capture_output=True, check=True).stdout

    def json(self, line: str, *words: str) -> Any:
        return json.loads(self.output(line, *words, "--json"))

    def seconds(self, line: str, *words: str) -> float:
        start = time.perf_counter()
        self.output(line, *words)
        return time.perf_counter() - start


def spread(ratios: list[float]) -> str:
    return f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def check_planted(run: Command, record: int) -> None:
    """Builds the text anew with a shard's end inside the passage, and compares `find` with `dump`."""
    before, after = (
        f"cut --epochs 2 --seq-len {length} --batch-size 8 --tail pad" for length in (2048, 1024)
    )
    [match] = run.json(f"find {before.replace('cut', 'set')} --text", PASSAGE)["matches"]
    manifest = json.loads((run.work / "set/tokenfeed.json").read_text())
    shards = [shard["file"] for shard in manifest["shards"]]
    start = (
        sum(shard["tokens"] for shard in manifest["shards"][: shards.index(match["shard"])]) + match["offset"]
    )
    run.output(f"build text.jsonl --tokenizer {MODEL} --out cut --shard-tokens {start + 5}")
    inner = run.output(f"cat set --range {start}..{start + 10}").split()

    steps = run.json(f"plan {before}")["steps"] // 2
    run.output(f"dump {before} --skip {steps} --steps 1 --checkpoint run.ckpt")
    [match] = run.json(f"find {after} --checkpoint run.ckpt --text", PASSAGE)["matches"]
    assert (match["record"], match["shard"], match["offset"]) == (record, "shard-00000.npy", start)
    assert {hit["seen"] for hit in match["hits"]} == {True, False}
    for hit in match["hits"]:
        (run.work / "copy.ckpt").write_bytes((run.work / "run.ckpt").read_bytes())
        resumed = f"{after} --checkpoint copy.ckpt --allow-change --skip {hit['step'] - steps - 1}"
        line = f"{before} --skip {hit['step']}" if hit["seen"] else resumed
        ids = json.loads(run.output(f"dump {line} --steps 1"))["ids"][hit["row"]]
        assert b" ".join(inner).decode() in " ".join(map(str, ids))
    print(f"the planted passage is in steps {[hit['step'] for hit in match['hits']]}, as dump delivers them")


def main() -> None:
    parser = peers.parser(__doc__)
    parser.add_argument("--megabytes", type=int, default=550)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--earlier", type=Path, help="a binary from before origins were recorded")
    args = parser.parse_args()
    chance, texts = random.Random(0), peers.sample(args.text, args.megabytes * 10**6)
    planted = len(texts) // 3
    texts[planted] = f"{texts[planted]}({PASSAGE}){texts[planted]}"
    # Passages of 13 words, as tests for contamination use. Few of those stand anywhere twice.
    passages = (re.search(r"(?:[a-z]+ ){12}[a-z]+", text[len(text) // 2 :]) for text in texts)
    queries = sorted({passage[0] for passage in passages if passage})
    queries = chance.sample(queries, min(len(queries), 10_000))
    while len(queries) < 10_000:
        words = chance.choice(queries).split()
        queries.append(" ".join(chance.sample(words, len(words))))

    with tempfile.TemporaryDirectory() as folder:
        run = Command(args.binary, Path(folder))
        (run.work / "text.jsonl").write_bytes(peers.json_lines(texts))
        (run.work / "queries.txt").write_text("\n".join(queries))
        build = f"build text.jsonl --tokenizer {MODEL} --overwrite --out"
        summary = run.json(f"{build} set")
        check_planted(run, planted + 1)

        find = "find set --epochs 1 --seq-len 1024 --json"
        lines = [["verify set"], [f"{find} --text", PASSAGE], [f"{find} --queries queries.txt"]]
        rounds = [[run.seconds(*line) for line in lines] for _ in range(args.rounds)]
        matches = len(json.loads(run.output(lines[2][0]))["matches"])
        print(f"{summary['tokens']:,} tokens; verify, 1 and 10,000 queries take", end=" ")
        print(", ".join(f"{median(times):.2f} s" for times in zip(*rounds, strict=True)))
        single = spread([verify / one for verify, one, _ in rounds])
        print(f"one passage: {single} of verify's speed (goal: 0.5)")
        many = spread([many / one for _, one, many in rounds])
        print(f"10,000 passages, with {matches:,} matches: {many} times as long (goal: at most 5)")

        size = sum(path.stat().st_size for path in run.work.glob("set/index/*.origins"))
        print(f"origins take {size / summary['documents']:.1f} bytes a document (goal: at most 16)")
        if args.earlier:
            earlier = Command(args.earlier, run.work)
            ratios = [
                earlier.seconds(f"{build} old") / run.seconds(f"{build} set") for _ in range(args.rounds)
            ]
            print(f"the build runs at {spread(ratios)} of the earlier one's speed (goal: 0.95)")


if __name__ == "__main__":
    main()
