#!/usr/bin/env python3
"""Stores checkpoints, datasets and unfinished builds with one release, for later releases to continue.

    scripts/make_fixtures.py path/to/that/release/tokenfeed tests/fixtures/NAME

Beside each stored thing goes a transcript: the commands that continue it, and what this release printed for
them. `crates/cli/tests/transcripts` runs those commands again. See tests/fixtures/README.md.
"""

import argparse
import gzip
import itertools
import json
import os
import resource
import shutil
import signal
import struct
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

ORDERS = ["global", "sequential", "partitioned", "block"]
LAYOUTS = {
    "packed": "data/raw --dtype u16 --seq-len 4",
    "rows": "data/rows",
    "documents": "data/documents --seq-len 8",
    "best-fit": "data/documents --seq-len 12",
}
EOS = 1
# A build from files continues only if their modification times are unchanged, and git does not keep those.
SET_TIME = "TZ=UTC touch -t 202601010000"

MIXTURE = """\
seq_len = 8
batch_size = 2
world_size = 3
seed = 7
max_tokens = 800
tail = "pad"
pad_id = 2
mask_across_documents = true
extras = ["position_ids", "segment_ids", "cu_seqlens", "loss_mask", "labels"]

[[source]]
name = "web"
path = "../data/raw"
dtype = "u16"
eos_id = 1
range = "5%..90%"
weight = 0.7

[[source]]
name = "chat"
path = "../data/masked"
layout = "best-fit"
long_documents = "truncate"
weight = 0.3

[[source]]
name = "rows"
path = "../data/rows"
weight = 0

[[phase]]
from_token = 200
weights = { web = 0.4, chat = 0.3, rows = 0.3 }

[[phase]]
from_token = 650
weights = { web = 0, chat = 1, rows = 2 }
"""


# After twelve steps the run is inside the ramp and inside an update, and has made one of its skips.
STEERED = """\
seq_len = 4
batch_size = 1
world_size = 2
global_batch_size = 10
seed = 7
holdout = "10%"
extras = ["position_ids", "source_ids"]
skip = [{ at_update = 1, updates = 2 }, { at_update = 4, updates = 1 }]

[[source]]
name = "web"
path = "../data/raw"
dtype = "u16"
eos_id = 1
sample_len = 12
weight = 3

[[source]]
name = "books"
path = "../data/documents"
exclude_documents = [2, 3, 5, 7, 11, 13, 17, 19, 23]
max_epochs = 0.25
weight = 1

[[phase]]
from_token = 40
ramp_tokens = 200
weights = { web = 1, books = 2 }
"""
CHAT_TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: {{ m.content | trim }}<|endoftext|>{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}"
)
CHAT_FLAGS = "--chat --chat-template datasets/chat.jinja --tokenizer datasets/tokenizer.json --keep id"


def without_prose(fields: dict[str, Any]) -> dict[str, Any]:
    """Leaves out the text for people, which a later release may reword or add to."""
    return {key: value for key, value in fields.items() if key not in ("description", "warnings")}


class Fixtures:
    """The folder being made, and a shell in which `tokenfeed` is the release's binary."""

    def __init__(self, binary: Path, root: Path, scratch: Path) -> None:
        self.root, self.scratch = root, scratch
        (scratch / "tokenfeed").symlink_to(binary.resolve())
        self.env = {"PATH": f"{scratch}:{os.environ['PATH']}", "XDG_CACHE_HOME": str(scratch), "LC_ALL": "C"}

    def write(self, name: str, content: str | bytes) -> None:
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)

    def run(self, command: str, folder: Path | None = None) -> str:
        shell = ["bash", "-e", "-o", "pipefail", "-c", command]
        done = subprocess.run(shell, cwd=folder or self.root, env=self.env, capture_output=True, text=True)
        assert done.returncode == 0, f"{command}\n{done.stderr}"
        return done.stdout

    def start(self, command: str, **options: Any) -> subprocess.Popen[bytes]:
        return subprocess.Popen(command.split(), cwd=self.root, env=self.env, **options)

    def record(self, name: str, commands: list[str]) -> list[Any]:
        """Runs the commands in a copy of the folder, writes their transcript, and returns their outputs."""
        copy = Path(shutil.copytree(self.root, self.scratch / "copy"))
        entries: list[dict[str, Any]] = []
        for command in commands:
            text = self.run(command, copy)
            if not text.startswith("{"):
                entries.append({"command": command, "text": text})
            else:
                values = text.splitlines() if command.startswith("tokenfeed dump") else [text]
                parsed = [json.loads(value, object_hook=without_prose) for value in values]
                entries.append({"command": command, "json": parsed})
        shutil.rmtree(copy)
        lines = (json.dumps(entry, separators=(",", ":")) + "\n" for entry in entries)
        self.write(f"{name}.transcript", "".join(lines))
        return [entry.get("json", entry.get("text")) for entry in entries]


def documents(count: int, first: int) -> list[list[int]]:
    """Documents of 2 to 18 tokens. They count upward, so each token tells where it came from."""
    tokens = itertools.count(first)
    return [[*itertools.islice(tokens, 1 + number * 7 % 17), EOS] for number in range(count)]


def id_lines(rows: list[list[int]], masked: bool = False) -> str:
    def line(ids: list[int]) -> str:
        prompt = len(ids) // 3
        labels = {"labels": [-100] * prompt + ids[prompt:]} if masked else {}
        return json.dumps({"input_ids": ids} | labels) + "\n"

    return "".join(map(line, rows))


def build_from_ids(fixtures: Fixtures, out: str, lines: str, flags: str) -> None:
    fixtures.write("ids.jsonl", lines)
    fixtures.run(f"tokenfeed build ids.jsonl --out {out} --eos-id {EOS} {flags}; rm ids.jsonl")


def make_data(fixtures: Fixtures) -> None:
    # More than 256 samples, because smaller sources are shuffled by another method.
    tokens = [token for document in documents(130, 1000) for token in document]
    for number, (start, end) in enumerate(itertools.pairwise([0, 400, 403, 900, len(tokens)])):
        fixtures.write(f"data/raw/part-{number}.bin", struct.pack(f"<{end - start}H", *tokens[start:end]))
    build_from_ids(fixtures, "data/documents", id_lines(documents(50, 3000)), "--shard-tokens 180")
    build_from_ids(fixtures, "data/masked", id_lines(documents(20, 5000), True), "--shard-tokens 120")
    build_from_ids(fixtures, "data/rows", id_lines(documents(40, 7000)), "--row-len 9 --shard-tokens 130")


def make_each_order_and_layout(fixtures: Fixtures) -> None:
    for (layout, data), order in itertools.product(LAYOUTS.items(), ORDERS):
        name = f"checkpoints/{layout}-{order}"
        run = f"{data} --layout {layout} --order {order} --seed 7 --batch-size 3"
        run += " --block-size 4 --window-blocks 3" if order == "block" else ""
        # Two steps before the second epoch ends, so that the following batches cross into the third.
        step = 2 * json.loads(fixtures.run(f"tokenfeed inspect {run} --json"))["samples"] // 3 - 2
        saved = f"{run} --checkpoint {name}.ckpt"
        fixtures.run(f"tokenfeed dump {saved} --skip {step - 1} --steps 1")
        commands = [
            f"tokenfeed inspect {name}.ckpt --json",
            f"tokenfeed inspect {run} --json",
            f"tokenfeed dump {saved} --steps 5",
            f"tokenfeed dump {saved} --steps 2 --workers 3",
            f"tokenfeed dump {saved} --steps 2 --world-size 2 --rank 1",
            f"tokenfeed dump {saved} --steps 1 --skip 1000",
        ]
        outputs = fixtures.record(name, commands)
        uninterrupted = fixtures.run(f"tokenfeed dump {run} --skip {step} --steps 7")
        assert outputs[2] + outputs[3] == [json.loads(line) for line in uninterrupted.splitlines()]


def record_history(fixtures: Fixtures, name: str, runs: list[str], ranks: int = 1, steps: int = 5) -> None:
    """Runs four steps with each of `runs` in turn, and records how the last goes on and what it remembers."""
    name = f"checkpoints/{name}"
    for run in runs:
        fixtures.run(f"tokenfeed dump {run} --checkpoint {name}.ckpt --steps 4 --allow-change")
    saved = f"{runs[-1]} --checkpoint {name}.ckpt"
    commands = [f"tokenfeed inspect {name}.ckpt --json", f"tokenfeed plan {saved} --max-tokens 2000 --json"]
    commands += [f"tokenfeed explain {saved} --step {step} --json" for step in range(2, 4 * len(runs), 4)]
    for rank in range(ranks):
        own = f"{name}.rank-{rank}"
        commands.append(f"cp {name}.ckpt {own}")
        commands.append(f"tokenfeed dump {runs[-1]} --checkpoint {own} --rank {rank} --steps {steps}")
    fixtures.record(name, commands)


def make_histories(fixtures: Fixtures) -> None:
    def mixture(name: str, **weights: float) -> str:
        paths = {"web": "raw", "books": "documents", "chat": "masked"}
        sources = (
            f'\n[[source]]\nname = "{source}"\npath = "../data/{paths[source]}"\nweight = {weight}\n'
            for source, weight in weights.items()
        )
        head = 'seq_len = 6\nbatch_size = 3\nseed = 7\ndtype = "u16"\n'
        fixtures.write(f"checkpoints/{name}.toml", head + "".join(sources))
        return f"checkpoints/{name}.toml"

    # The checkpoint lies between the two phases, and the steps after it reach the padded end of the run.
    fixtures.write("checkpoints/mixture.toml", MIXTURE)
    record_history(fixtures, "mixture", ["checkpoints/mixture.toml"] * 3, ranks=3, steps=100)

    web, books = "data/raw --dtype u16 --seq-len 6", "data/documents --seq-len 6 --batch-size 3"
    sizes = ["--batch-size 2 --world-size 2", "--batch-size 5 --workers 1", "--batch-size 1 --world-size 2"]
    for order in ["global", "partitioned", "block"]:
        runs = [f"{web} --order {order} --block-size 8 {size}" for size in sizes]
        record_history(fixtures, f"new-batch-size-{order}", runs, ranks=2)
    first = mixture("weights-1", web=0.7, books=0.3)
    record_history(fixtures, "new-weights", [first, mixture("weights-2", web=1, books=4)])
    added, removed = mixture("added", web=2, books=1, chat=1), mixture("removed", web=2, chat=1)
    record_history(fixtures, "new-sources", [first, added, removed])
    record_history(fixtures, "excluded-shard", [books, f"{books} --exclude shard-00001.npy"])
    # The first run ends inside its fourth step, which is padded. The second one extends it.
    padded = f"{books} --tail pad --stride 5 --ignore-index=-1"
    record_history(fixtures, "extended", [f"{padded} --max-tokens 60", f"{padded} --max-tokens 600"])


def make_steered_runs(fixtures: Fixtures) -> None:
    fixtures.write("checkpoints/steered.toml", STEERED)
    record_history(fixtures, "steered", ["checkpoints/steered.toml"] * 3, ranks=2, steps=40)

    web, books = "data/raw --dtype u16 --eos-id 1 --extras position_ids", "data/documents --batch-size 2"
    lengths = ["--seq-len 5", "--seq-len 3 --global-batch-size 2", "--seq-len 11 --mask-across-documents"]
    record_history(fixtures, "new-length", [f"{web} {length}" for length in lengths])
    bans = [",".join(map(str, range(first, 50, 3))) for first in (0, 1)]
    packed = f"{books} --layout best-fit --seq-len 12"
    record_history(fixtures, "new-bans", [packed, *(f"{packed} --exclude-documents {ban}" for ban in bans)])
    fixed = f"{packed} --max-documents 2 --document-alignment 4 --extras cu_seqlens,position_ids"
    record_history(fixtures, "fixed-shapes", [fixed, f"{fixed} --seq-len 24"])
    validation = f"{books} --seq-len 6 --holdout 30% --split validation"
    record_history(fixtures, "validation", [validation], steps=20)


def dataset_checks(folder: str) -> list[str]:
    """Commands that verify a dataset, and print its manifest and a checksum of each of its files."""
    kinds = r"\.(npy|bin|idx|ends|mask)$"
    return [
        f"tokenfeed verify {folder} > /dev/null",
        f"cat {folder}/tokenfeed.json",
        f"cd {folder}; find . -type f | grep -E '{kinds}' | sort | xargs cksum",
    ]


def chat_lines(answers: list[str]) -> str:
    def line(number: int, answer: str) -> str:
        messages = [{"role": "user", "content": f"Text {number}"}, {"role": "assistant", "content": answer}]
        return json.dumps({"id": f"chat-{number}", "messages": messages}) + "\n"

    return "".join(itertools.starmap(line, enumerate(answers)))


def make_datasets(fixtures: Fixtures) -> None:
    texts = [f"Text {number}: caf\u00e9{'!' * number}" for number in range(8)]
    fixtures.write("datasets/text.jsonl", "".join(json.dumps({"text": text}) + "\n" for text in texts))
    fixtures.write("datasets/masked.jsonl", id_lines(documents(12, 100), masked=True))
    fixtures.write("datasets/wide.jsonl", id_lines(documents(12, 70_000)))
    fixtures.write("datasets/flat.txt", " ".join(map(str, range(100))))
    words = ["<unk>", "<|endoftext|>", "Text", ":", "caf\u00e9", *map(str, range(8))]
    model = {"type": "WordLevel", "unk_token": "<unk>", "vocab": {word: i for i, word in enumerate(words)}}
    splitter = {"type": "Whitespace"}
    end = {"id": 1, "content": words[1], "special": True}
    end |= dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    tokenizer = {"version": "1.0", "added_tokens": [end], "pre_tokenizer": splitter, "model": model}
    fixtures.write("datasets/tokenizer.json", json.dumps(tokenizer))
    fixtures.write("datasets/chats.jsonl", chat_lines(texts))
    fixtures.write("datasets/chat.jinja", CHAT_TEMPLATE)
    cases = {
        "npy": "text.jsonl",
        "npy-chats": f"chats.jsonl {CHAT_FLAGS}",
        "npy-tokenizer": "text.jsonl --tokenizer datasets/tokenizer.json",
        "npy-flat": "flat.txt --format text",
        "npy-masked": "masked.jsonl",
        "npy-rows": "text.jsonl --row-len 18",
        "npy-masked-rows": "masked.jsonl --row-len 9",
        "megatron": "text.jsonl --out-format megatron",
        "megatron-rows": "wide.jsonl --out-format megatron --row-len 9",
        "llmc": "text.jsonl --out-format llmc --bos-id 256 --no-eos",
        "llmc-u32": "wide.jsonl --out-format llmc",
    }
    for name, arguments in cases.items():
        out = f"datasets/{name}"
        build = f"tokenfeed build datasets/{arguments} --out {out} --shard-tokens 80"
        fixtures.run(build)
        # Under `documents` the batches show the boundaries and the mask as well as the tokens.
        layout = "" if "rows" in name else "--seq-len 12" + ("" if "flat" in name else " --layout documents")
        tokens = f"tokenfeed cat {out} | xargs"
        batches = f"tokenfeed dump {out} {layout} --order sequential --epochs 1 --tail pad --batch-size 4"
        before = [tokens, batches, f"tokenfeed inspect {out} --json", f"tokenfeed verify {out} > /dev/null"]
        # This shows each document's origin, and its text by the dataset's copy of the tokenizer.
        origins = f"tokenfeed explain {out} {layout} --order sequential --batch-size 4 --step 0 --json"
        after = [f"{build} --append --json", tokens, origins, *dataset_checks(out)]
        outputs = fixtures.record(out, [*before, *after])
        assert outputs[5].split() == outputs[0].split() * 2


def long_inputs() -> dict[str, str]:
    """A build records its progress in chunks of 256 KiB of input, so these inputs span several chunks.

    Most of each record is white space, which gzip and `--strip` remove, so the fixtures stay small.
    """
    texts = [f"record {number}{' ' * (20_000 + 137 * number)}" for number in range(60)]
    return {
        "jsonl": "".join(json.dumps({"text": text}) + "\n" for text in texts),
        "chats.jsonl": chat_lines(texts),
        "txt": "".join(f"{text}\n" for text in texts),
        "csv": "id,text\n" + "".join(f'{number},"{text}"\n' for number, text in enumerate(texts)),
    }


def record_build(fixtures: Fixtures, out: str, commands: list[str], uninterrupted: str) -> None:
    """Records how `commands` finish the build in `out`, which must then equal an uninterrupted one."""
    outputs = fixtures.record(out, [*commands, *dataset_checks(out)])
    fixtures.run(uninterrupted.replace(f"--out {out}", "--out whole"))
    assert outputs[-1] == fixtures.run(dataset_checks("whole")[-1])
    shutil.rmtree(fixtures.root / "whole")
    summaries = [output[0] for output in outputs[: len(commands)] if isinstance(output, list)]
    assert any(0 < summary["resumed_shards"] < summary["shards"] for summary in summaries), summaries


def stop_at_file_size(fixtures: Fixtures, build: str) -> None:
    """The OS kills the build with SIGXFSZ when its journal reaches 3,500 bytes, in the middle of a line.

    Unlike a SIGKILL from outside, this cannot come too late for a build that takes milliseconds.
    """

    def limit() -> None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (3500, 3500))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    assert fixtures.start(build, preexec_fn=limit, stderr=subprocess.DEVNULL).wait() == -signal.SIGXFSZ


def make_stopped_builds(fixtures: Fixtures) -> None:
    inputs = long_inputs()
    for kind, text in inputs.items():
        fixtures.write(f"builds/input.{kind}.gz", gzip.compress(text.encode(), mtime=0))
    flags = "--strip --shard-tokens 60 --json"
    builds = {
        "jsonl": ("builds/input.jsonl.gz", flags),
        "text": ("builds/input.txt.gz", f"--split line --out-format megatron {flags}"),
        "csv": ("builds/input.csv.gz", flags),
        "chats": ("builds/input.chats.jsonl.gz", f"{CHAT_FLAGS} --shard-tokens 60 --json"),
        "tokens": ("data/raw/*.bin", f"--dtype u16 --eos-id {EOS} --shard-tokens 130 --json"),
    }
    for name, (files, options) in builds.items():
        out = f"builds/stopped-{name}"
        build = f"tokenfeed build {files} --out {out} {options}"
        fixtures.run(f"{SET_TIME} {files}")
        stop_at_file_size(fixtures, build)
        record_build(fixtures, out, [f"{SET_TIME} {files}", build], build)

    # A stream is killed while it waits for the rest of its input.
    out = "builds/stopped-stream"
    build = f"tokenfeed build - --out {out} {flags}"
    with fixtures.start(build, stdin=subprocess.PIPE) as process:
        assert process.stdin
        process.stdin.write(inputs["jsonl"][:900_000].encode())
        process.stdin.flush()
        time.sleep(2)
        process.kill()
    piped = f"gzip -dc builds/input.jsonl.gz | {build}"
    record_build(fixtures, out, [piped], piped)

    # Part 1 is finished, part 2 was stopped, and part 3 never started.
    out = "builds/parts"
    unpack = f"gzip -dc builds/input.jsonl.gz > builds/parts.jsonl; {SET_TIME} builds/parts.jsonl"
    part = f"tokenfeed build builds/parts.jsonl --out {out} --strip --shard-tokens 24 --json --part {{}}/3"
    fixtures.run(f"{unpack}; {part.format(1)}")
    stop_at_file_size(fixtures, part.format(2))
    commands = [unpack, *map(part.format, [1, 2, 3]), f"tokenfeed build --out {out} --join --json"]
    record_build(fixtures, out, commands, "; ".join(commands))
    (fixtures.root / "builds/parts.jsonl").unlink()

    # Both parts are finished, and their input is gone.
    out = "builds/finished-parts"
    fixtures.write("masked.jsonl", id_lines(documents(6, 100), masked=True))
    fixtures.write("masked-2.jsonl", id_lines(documents(6, 200), masked=True))
    build = f"tokenfeed build masked.jsonl masked-2.jsonl --out {out}"
    fixtures.run(f"{build} --part 1/2; {build} --part 2/2; rm masked*.jsonl")
    fixtures.record(out, [f"tokenfeed build --out {out} --join --json", *dataset_checks(out)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary", type=Path, help="the release's tokenfeed binary")
    parser.add_argument("folder", type=Path, help="a folder that does not exist yet")
    arguments = parser.parse_args()
    if arguments.folder.exists():
        parser.error(f"{arguments.folder} exists, and a release's fixtures are never made again")
    arguments.folder.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch:
        fixtures = Fixtures(arguments.binary, arguments.folder.resolve(), Path(scratch))
        (fixtures.root / "checkpoints").mkdir()
        make_data(fixtures)
        make_each_order_and_layout(fixtures)
        make_histories(fixtures)
        make_steered_runs(fixtures)
        make_datasets(fixtures)
        make_stopped_builds(fixtures)


if __name__ == "__main__":
    main()
