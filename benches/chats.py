#!/usr/bin/env python3
"""Times `tokenfeed build --chat` with SmolLM2, beside `apply_chat_template` with an assistant mask.

tokenfeed is timed as a whole process, from JSON Lines to finished shards, with the stock template.
transformers gets TRL's copy with generation tags, chats that are already in memory, and one process on each
core. It is not charged for starting or for loading the tokenizer. Each ratio is the median of the rounds'.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
import zipfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "scripts"))
import peers

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CORES = len(os.sched_getaffinity(0))
Chat = list[dict[str, str]]


def make_chats(text: str, count: int, turns: list[int]) -> list[Chat]:
    """Questions have about 200 characters, and answers 600."""
    chance = random.Random(0)

    def message(role: str, size: int) -> dict[str, str]:
        start = chance.randrange(len(text) - 2 * size)
        return {"role": role, "content": text[start : start + chance.randint(size // 2, size * 3 // 2)]}

    def chat() -> Chat:
        pairs = ([message("user", 200), message("assistant", 600)] for _ in range(chance.choice(turns)))
        return [message for pair in pairs for message in pair]

    return [chat() for _ in range(count)]


def save(chats: list[Chat], path: Path) -> Path:
    path.write_text("".join(json.dumps({"messages": chat}) + "\n" for chat in chats))
    return path


def build(binary: Path, chats: Path) -> float:
    start = time.perf_counter()
    peers.build(binary, chats, "--chat", "--tokenizer", MODEL, "--out", chats.with_suffix(""), "--overwrite")
    return time.perf_counter() - start


def apply_template(template: str, chats: list[Chat]) -> tuple[float, list[list[int]]]:
    """The seconds that transformers needs, and its ids."""
    from transformers import PreTrainedTokenizerFast

    tokenizer: Any = PreTrainedTokenizerFast.from_pretrained(MODEL)
    flags = {"chat_template": template, "return_assistant_tokens_mask": True}
    tokenizer.apply_chat_template(chats[:1], **flags)
    start, ids = time.perf_counter(), []
    for at in range(0, len(chats), 1000):
        ids += tokenizer.apply_chat_template(chats[at : at + 1000], **flags)["input_ids"]
    return time.perf_counter() - start, ids


def tagged_template(work: Path) -> str:
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", str(work)]
    subprocess.run([*pip, "trl==1.20.0"], check=True)
    wheel = zipfile.ZipFile(next(work.glob("trl-*.whl")))
    return wheel.read("trl/chat_templates/smollm2_training.jinja").decode()


def spread(ratios: list[float]) -> str:
    return f"{median(ratios):.1f} ({min(ratios):.1f} to {max(ratios):.1f})"


def main() -> None:
    parser = peers.parser(__doc__)
    parser.add_argument("--chats", type=int, default=40_000)
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    peers.continue_with("transformers~=5.27.1", "jinja2")
    os.environ |= {"TOKENIZERS_PARALLELISM": "false", "TRANSFORMERS_VERBOSITY": "error"}
    text = "".join(peers.sample(args.text, 8_000_000))
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(CORES) as pool:
        work, chats = Path(folder), make_chats(text, args.chats, [1, 1, 2, 3, 5])
        path, template = save(chats, work / "chats.jsonl"), tagged_template(work)
        # transformers is slow, so it gets a sample.
        share = args.chats // 20 // CORES
        samples = [chats[core * share : (core + 1) * share] for core in range(CORES)]
        ours, ratios = [], []
        for _ in range(args.rounds):
            ours.append(build(args.binary, path))
            seconds, ids = zip(*pool.map(apply_template, [template] * CORES, samples), strict=True)
            ratios.append(max(seconds) * args.chats / (share * CORES) / ours[-1])
        assert peers.stored_documents(path.with_suffix(""))[:share] == ids[0]
        print(f"{args.chats / median(ours):,.0f} chats/s: {spread(ratios)} times transformers (goal: 5)")

        # As many chats of each length, and enough that the start of the process counts for little.
        short, long = (save(make_chats(text, 300, [turns]), work / f"{turns}.jsonl") for turns in (100, 1000))
        start = save(chats[:1], work / "one.jsonl")
        rounds = [[build(args.binary, path) for path in (start, short, long)] for _ in range(args.rounds)]
        ratios = [(long - start) / (short - start) for start, short, long in rounds]
        print(f"a chat of 1,000 turns takes {spread(ratios)} times one of 100 (goal: at most 15)")


if __name__ == "__main__":
    main()
