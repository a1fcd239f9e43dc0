#!/usr/bin/env python3
"""Checks that `tokenfeed build` gives the ids of Python's `tokenizers`, on real text.

Each tokenizer encodes the text as many documents, and its start also as one long file, which the
build cuts into pieces. It downloads the models from the Hugging Face hub.
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import peers

MODELS = ["openai-community/gpt2", "google-bert/bert-base-uncased", "google-t5/t5-small"]
LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
AWKWARD = [
    " leading and trailing  ",
    "tabs\tand\r\nline ends\x0b\x0c\x85\u2028",
    "<|endoftext|>special</s> tokens [SEP] in <unk> text<pad>",
    "e\u0301 é ﬁ Ⅷ ½ ß İ ǅ ｆｕｌｌ",
    "👩‍👩‍👧 🇯🇵 \u200b\ufeff\x00\ufffd",
    "it's IT'S 1234567 " + "a" * 300,
]


def styles(gpt2: dict[str, Any], texts: list[str]) -> dict[str, dict[str, Any]]:
    """Tokenizers built like those of gated models: their steps, with an open vocabulary."""
    import tokenizers

    def split(pattern: str) -> dict[str, Any]:
        regex = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
        bytes_only = {**gpt2["pre_tokenizer"], "use_regex": False}
        return {**gpt2, "pre_tokenizer": {"type": "Sequence", "pretokenizers": [regex, bytes_only]}}

    llama2 = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="<unk>", byte_fallback=True, fuse_unk=True))
    llama2.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    fallback = [f"<0x{byte:02X}>" for byte in range(256)]
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=4000, special_tokens=["<unk>", "</s>", *fallback], limit_alphabet=300, show_progress=False
    )
    llama2.train_from_iterator(texts[::10], trainer)
    llama2.pre_tokenizer = None
    steps = tokenizers.normalizers
    llama2.normalizer = steps.Sequence([steps.Prepend("▁"), steps.Replace(" ", "▁")])
    trained = json.loads(llama2.to_str())
    return {
        "Llama 2 style": {**trained, "added_tokens": trained["added_tokens"][:2]},
        "Llama 3 style": {**split(LLAMA3), "model": {**gpt2["model"], "ignore_merges": True}},
        "Qwen style": {**split(LLAMA3.replace("{1,3}", "")), "normalizer": {"type": "NFC"}},
        "digit pairs": split(LLAMA3.replace("{1,3}", "{1,2}")),
        "prefix space": {**gpt2, "pre_tokenizer": {**gpt2["pre_tokenizer"], "add_prefix_space": True}},
    }


def differences(expected: list[list[int]], found: list[list[int]]) -> list[str]:
    problems = [] if len(expected) == len(found) else [f"{len(found)} documents, not {len(expected)}"]
    for number, (theirs, ours) in enumerate(zip(expected, found, strict=False)):
        if theirs != ours:
            at = next(
                at
                for at, pair in enumerate(zip([*theirs, -1], [*ours, -2], strict=False))
                if len(set(pair)) > 1
            )
            problems.append(f"document {number}, token {at}: {ours[at : at + 6]}, not {theirs[at : at + 6]}")
    return problems


def main() -> None:
    parser = peers.parser(__doc__)
    parser.add_argument("--megabytes", type=float, default=21)
    parser.add_argument("--models", nargs="*", default=MODELS)
    parser.add_argument("--styles", action="store_true", help="also check tokenizers like Llama's and Qwen's")
    args = parser.parse_args()
    peers.continue_with("tokenizers==0.23.3", "numpy")
    from tokenizers import Tokenizer

    texts = peers.sample(args.text, int(args.megabytes * 1e6)) + AWKWARD
    long_text = "".join(texts[:500]).replace("\r", "")
    failed = False
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        (work / "many.jsonl").write_bytes(peers.json_lines(texts))
        (work / "long.txt").write_bytes(long_text.encode())
        specs = {model: (model, Tokenizer.from_pretrained(model)) for model in args.models}
        if args.styles:
            gpt2 = json.loads(Tokenizer.from_pretrained(MODELS[0]).to_str())
            for style, config in styles(gpt2, texts).items():
                path = work / f"{style}.json"
                path.write_text(json.dumps(config))
                specs[style] = (str(path), Tokenizer.from_file(str(path)))
        for label, (spec, tokenizer) in specs.items():
            tokenizer.no_truncation()
            tokenizer.no_padding()
            encodings = tokenizer.encode_batch_fast([*texts, long_text], add_special_tokens=False)
            expected = [encoding.ids for encoding in encodings if encoding.ids]
            inputs = [work / "many.jsonl", work / "long.txt"]
            peers.build(
                args.binary, *inputs, "--out", work / "out", "--tokenizer", spec, "--no-eos", "--overwrite"
            )
            problems = differences(expected, peers.stored_documents(work / "out"))
            count = sum(map(len, expected))
            print(f"{label}: {count} tokens in {len(expected)} documents, {len(problems)} differ", flush=True)
            for problem in problems[:5]:
                print(f"  {problem}")
            failed |= bool(problems)
    sys.exit(failed)


if __name__ == "__main__":
    main()
