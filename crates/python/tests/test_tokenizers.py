"""`build` gives the ids of `transformers`, for published tokenizers and for small ones like others."""

import json
import random
import warnings
from pathlib import Path

import numpy as np
import pytest

import tokenfeed

transformers = pytest.importorskip("transformers")
import huggingface_hub  # noqa: E402
from tokenizers import AddedToken, Regex, Tokenizer, models, processors, trainers  # noqa: E402
from tokenizers import normalizers as normalize  # noqa: E402
from tokenizers import pre_tokenizers as split  # noqa: E402

AWKWARD = [
    " leading and trailing  ",
    "tabs\tand\r\nline ends\x0b\x0c\x85\u2028\xa0\u3000 \n\n\n  x",
    "e\u0301 é ﬁ Ⅷ ½ x² ß İ ǅ ｆｕｌｌ ΟΔΟΣ",
    "👩‍👩‍👧 🇯🇵 \u200b\ufeff\x00\x04\x7f\ufffd\U0010ffff",
    "日本語のテキスト、한국어 ไทย עברית العربية ٣٤٥ हिन्दी",
    "it's IT'S we'll ’tis 1234567 3.14 1,000  12   3 " + "a" * 300,
    "def f(x):\n    return x ** 2  # ?!...\n\n\n\t\tpass",
    "▁ ▁▁marks▁ Ġ Ċ ##ing <0x41> @@",
    " ",
    "\n",
]
PROSE = (Path(__file__).parents[3] / "docs/stream.md").read_text().split("\n\n")


def texts(added):
    """The awkward texts and prose, and then pieces of them around each kind of added token."""
    chance = random.Random(0)
    words = [*" ".join(AWKWARD).split(" "), *[" ", "  ", "\n", "the", "The"] * 4]
    added = [*added[:12], *added[-4:]]
    pieces = [*words, *added * 2, *(token[:-1] for token in added), *(token.upper() for token in added)]
    mixed = ["".join(chance.choices(pieces, k=chance.randint(1, 8))) for _ in range(1500)]
    return [*AWKWARD, *PROSE, *mixed]


def built(out, build, source, **options):
    """Each document's ids, as NumPy alone reads them."""
    with warnings.catch_warnings(record=True):
        warnings.simplefilter("always")
        build(source, out, overwrite=True, **options)
    ends = np.fromfile(out / "index/shard-00000.ends", "<u8")
    return [ids.tolist() for ids in np.split(np.load(out / "shard-00000.npy"), ends[:-1].astype(int))]


def assert_same_ids(name, theirs, start, end, folder):
    """`start` and `end` are the texts of the tokens that belong around a document."""
    out, all_texts = folder / "out", texts(list(theirs.get_added_vocab()))
    for special_tokens in ["ids", "text"]:
        flags = {"add_special_tokens": False, "split_special_tokens": special_tokens == "text"}
        expected = zip(all_texts, theirs(all_texts, **flags)["input_ids"], strict=True)
        ours = built(
            out, tokenfeed.build, all_texts, tokenizer=name, eos_count=0, special_tokens=special_tokens
        )
        for (text, ids), found in zip([pair for pair in expected if pair[1]], ours, strict=True):
            assert found == ids, f"{text!r} with special tokens as {special_tokens}"

    # A long file is tokenized in pieces.
    text = " ".join(all_texts).replace("\r", "").replace("\0", "")
    text *= 600_000 // len(text) + 1
    (folder / "long.txt").write_bytes(text.encode())
    [ids] = built(out, tokenfeed.build_files, folder / "long.txt", tokenizer=name, bos_id="auto")
    before, after = (theirs.convert_tokens_to_ids(tokens) for tokens in ([start] if start else [], [end]))
    assert np.array_equal(ids, before + theirs(text, add_special_tokens=False)["input_ids"] + after)
    plain = theirs("the", add_special_tokens=False)["input_ids"]
    assert theirs("the")["input_ids"] in (before + plain, before + plain + after)
    assert theirs.eos_token in (end, None)


@pytest.mark.parametrize(
    ("name", "start", "end"),
    [
        ("openai-community/gpt2", None, "<|endoftext|>"),
        ("FacebookAI/roberta-base", "<s>", "</s>"),
        ("google-t5/t5-small", None, "</s>"),
        ("google-bert/bert-base-uncased", "[CLS]", "[SEP]"),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", None, "<|im_end|>"),
    ],
)
def test_a_published_tokenizer_gives_the_ids_of_transformers(name, start, end, tmp_path, monkeypatch):
    try:
        huggingface_hub.hf_hub_download(name, "tokenizer.json")
    except huggingface_hub.errors.LocalEntryNotFoundError as error:
        pytest.skip(f"the Hugging Face hub cannot be reached: {error}")
    monkeypatch.setenv("HF_HUB_CACHE", huggingface_hub.constants.HF_HUB_CACHE)
    # For SmolLM2, AutoTokenizer picks GPT-2's class, which drops the `Digits` step of the model's own file.
    kind = transformers.PreTrainedTokenizerFast if "SmolLM2" in name else transformers.AutoTokenizer
    assert_same_ids(name, kind.from_pretrained(name), start, end, tmp_path)


def pattern(digits):
    return Regex(
        rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|\p{{N}}{digits}"
        r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )


def trained(pre_tokenizer, alphabet, extra=(), **flags):
    """A small BPE model. It is trained with looser splits than it is used with, so a missed split shows."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizer
    trainer = trainers.BpeTrainer(
        vocab_size=1500,
        limit_alphabet=256 if alphabet else 120,
        initial_alphabet=alphabet,
        show_progress=False,
    )
    tokenizer.train_from_iterator(PROSE + AWKWARD * 8, trainer)
    model = json.loads(tokenizer.to_str())["model"]
    vocab = {token: id for id, token in enumerate(dict.fromkeys([*extra, *model["vocab"]]))}
    return Tokenizer(models.BPE(vocab, [tuple(merge) for merge in model["merges"]], **flags))


def byte_level(*steps, **flags):
    tokenizer = trained(
        split.ByteLevel(add_prefix_space=False, use_regex=False), split.ByteLevel.alphabet(), **flags
    )
    tokenizer.pre_tokenizer = split.Sequence(list(steps)) if len(steps) > 1 else steps[0]
    return tokenizer


def sentencepiece(normalizer, pre_tokenizer):
    extra = ["<unk>", *(f"<0x{byte:02X}>" for byte in range(256))]
    tokenizer = trained(
        split.Metaspace(split=False), [], extra, unk_token="<unk>", byte_fallback=True, fuse_unk=True
    )
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    return tokenizer


def llama_3(digits):
    only_bytes = split.ByteLevel(add_prefix_space=False, use_regex=False)
    return byte_level(split.Split(pattern(digits), "isolated"), only_bytes, ignore_merges=True)


def qwen():
    tokenizer = byte_level(split.Split(pattern(""), "isolated"), split.ByteLevel(False, use_regex=False))
    tokenizer.normalizer = normalize.NFC()
    return tokenizer


def falcon(add_prefix_space=False):
    first = [] if add_prefix_space else [split.Punctuation("contiguous")]
    threes = split.Split(Regex("[0-9][0-9][0-9]"), "isolated")
    return byte_level(*first, split.ByteLevel(add_prefix_space), split.Digits(False), threes)


MARK_SPACES = normalize.Replace(" ", "▁")
# Each style's tokenizer, and its start and end tokens.
STYLES = {
    "Llama 2": (
        lambda: sentencepiece(normalize.Sequence([normalize.Prepend("▁"), MARK_SPACES]), None),
        "<s>",
        "</s>",
    ),
    "Llama 2 with Metaspace": (
        lambda: sentencepiece(None, split.Metaspace(prepend_scheme="first", split=False)),
        "<s>",
        "</s>",
    ),
    "Metaspace always": (lambda: sentencepiece(normalize.NFKC(), split.Metaspace()), "<s>", "</s>"),
    "Llama 3": (lambda: llama_3("{1,3}"), "<|begin_of_text|>", "<|eot_id|>"),
    "Llama 3 with digit pairs": (lambda: llama_3("{1,2}"), "<|begin_of_text|>", "<|eot_id|>"),
    "Qwen": (qwen, None, "<|im_end|>"),
    "Gemma": (lambda: sentencepiece(MARK_SPACES, split.Split(" ", "merged_with_previous")), "<bos>", "<eos>"),
    "Falcon": (falcon, None, "<|endoftext|>"),
    "Falcon with a prefix space": (lambda: falcon(True), None, "<|endoftext|>"),
    "GPT-2 with a prefix space": (lambda: byte_level(split.ByteLevel(True)), None, "<|endoftext|>"),
}


@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize("style", STYLES)
def test_a_constructed_tokenizer_gives_the_ids_of_transformers(style, normalized, tmp_path):
    make, start, end = STYLES[style]
    tokenizer = make()
    tokenizer.add_special_tokens([AddedToken(text, normalized=normalized) for text in [start, end] if text])
    flags = {
        "<left>": {"lstrip": True},
        "<right>": {"rstrip": True},
        "The": {"single_word": not normalized},
        "<new>": {},
    }
    tokenizer.add_tokens([AddedToken(text, normalized=normalized, **flag) for text, flag in flags.items()])
    # Not in the same pass as `<right>`, whose stripped white space tokenizers 0.x would match again.
    tokenizer.add_tokens([AddedToken("\n\n", normalized=not normalized)])
    if start:
        template = processors.TemplateProcessing(
            f"{start} $A", special_tokens=[(start, tokenizer.token_to_id(start))]
        )
        tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    # The settings add three tokens that the file lacks, and give one other flags.
    listed = {
        tokenizer.get_vocab_size(): {"content": "<tool>", "special": True},
        tokenizer.token_to_id("<new>"): {"content": "<new>", "lstrip": True, "normalized": normalized},
    }
    settings = {"eos_token": end, "pad_token": "<pad>", "additional_special_tokens": ["<extra>"]}
    settings |= {"added_tokens_decoder": listed, "model_max_length": float("inf")}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    theirs = transformers.PreTrainedTokenizerFast.from_pretrained(tmp_path)
    assert_same_ids(tmp_path, theirs, start, end, tmp_path)


@pytest.mark.parametrize("normalized", [False, True])
def test_single_word_tokens_match_where_they_do_in_tokenizers(normalized, tmp_path):
    tokenizer = qwen()
    tokenizer.add_special_tokens(["<end>"])
    flags = {"é": {}, "q": {"lstrip": True}, "中文": {"rstrip": True}}
    words = [
        AddedToken(text, single_word=True, normalized=normalized, **flag) for text, flag in flags.items()
    ]
    tokenizer.add_tokens([*words, AddedToken("zz", normalized=normalized)])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    choose = random.Random(1).choices
    texts = ["".join(choose([*flags, "zz", "a", " ", " ", ".", "<end>"], k=9)) for _ in range(500)]
    ours = built(tmp_path / "out", tokenfeed.build, texts, tokenizer=tmp_path / "tokenizer.json", eos_count=0)
    assert list(ours) == [tokenizer.encode(text).ids for text in texts]


def test_the_older_files_of_settings_add_tokens_as_in_transformers(tmp_path):
    tokenizer = qwen()
    tokenizer.add_special_tokens(["<|endoftext|>"])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    size = tokenizer.get_vocab_size()
    (tmp_path / "added_tokens.json").write_text(json.dumps({"<word>": size + 1, "<stop>": size}))
    names = {"eos_token": {"content": "<stop>"}, "mask_token": {"content": "the", "lstrip": True}}
    (tmp_path / "special_tokens_map.json").write_text(json.dumps(names))
    theirs = transformers.PreTrainedTokenizerFast.from_pretrained(tmp_path)
    assert_same_ids(tmp_path, theirs, None, "<stop>", tmp_path)
