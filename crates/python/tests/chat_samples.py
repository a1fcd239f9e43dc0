"""Chats of many kinds, the stock templates of two trainers, and a tokenizer for each template."""

import json
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

ROOT = Path(__file__).parents[3]
WHEELS = ["trl==1.20.0", "axolotl==0.19.0"]
TAG = r"<\|[^<>\s]*\|>|<｜[^<>\s]*｜>|</?[a-z_]+>|<\|[a-z_\"]+>|<[a-z_]+\|>"
TAG += r"|\[/?[A-Z_]{3,}\]|\[\|\w+\|\]"
WORDS = r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"


def stock_templates():
    """Each template's source by its name, such as `trl/qwen3`. They are downloaded once."""
    folder = ROOT / "target/chat-templates"
    if len(list(folder.glob("*.whl"))) != len(WHEELS):
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", folder]
        subprocess.run([*pip, *WHEELS], check=True)
    return {
        f"{name.split('/')[0]}/{Path(name).stem}": wheel.read(name).decode()
        for wheel in map(zipfile.ZipFile, sorted(folder.glob("*.whl")))
        for name in sorted(wheel.namelist())
        if name.endswith(".jinja")
    }


def small_bpe():
    """The JSON of a byte-level tokenizer that joins punctuation with line ends, as Qwen's does."""
    tokenizer = Tokenizer(models.BPE())
    steps = [pre_tokenizers.Split(Regex(WORDS), "isolated"), pre_tokenizers.ByteLevel(False, use_regex=False)]
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Sequence(steps), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=600, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator([(ROOT / "docs/stream.md").read_text()], trainer)
    return tokenizer.to_str()


def tokenizer_for(template, base, folder):
    """Saves `base` with the template, and with each tag in that as a special token."""
    tokenizer = Tokenizer.from_str(base)
    tags = sorted({"<s>", "</s>", "<|user|>", "<|assistant|>", "<|system|>", *re.findall(TAG, template)})
    tokenizer.add_special_tokens([AddedToken(tag, normalized=False, special=True) for tag in tags])
    theirs = PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>")
    theirs.chat_template = template
    theirs.save_pretrained(folder)
    return theirs


def stored(out):
    """The ids and the mask of each document by its record's number, as NumPy and `json` alone read them."""
    documents = {}
    for shard in json.loads((out / "tokenfeed.json").read_text())["shards"]:
        ids, ends = np.load(out / shard["file"]), np.fromfile(out / shard["index"]["file"], "<u8").astype(int)
        mask = np.fromfile(out / shard["mask"]["file"], np.uint8) if "mask" in shard else np.ones_like(ids)
        blocks = (out / shard["origins"]["file"]).read_bytes().split(b"\n")[: -(-len(ends) // 256)]
        records = [record for block in blocks for record in json.loads(block)["records"]]
        for record, start, end in zip(records, [0, *ends], ends, strict=False):
            documents[record] = ids[start:end].tolist(), mask[start:end].tolist()
    return documents


def user(text="IN1 what is two and two?"):
    return {"role": "user", "content": text}


def answer(text="OUT1 It is four.", **more):
    return {"role": "assistant", "content": text, **more}


def system(text="IN0 Be brief."):
    return {"role": "system", "content": text}


def call(*arguments, text=""):
    functions = [{"name": "get_weather", "arguments": each} for each in arguments]
    calls = [{"type": "function", "id": f"call0000{i}", "function": f} for i, f in enumerate(functions)]
    return answer(text, tool_calls=calls)


def result(number=0, text='IN7 {"rain": "a <b>little</b>"}'):
    return {"role": "tool", "content": text, "name": "get_weather", "tool_call_id": f"call0000{number}"}


def in_parts(message):
    return message | {"content": [{"type": "text", "text": message["content"]}]}


CITY = {"type": "string", "description": "A city, such as Zürich & 'Köln'."}
DAYS = {"type": "integer", "description": "How many days.", "enum": [1, 2], "default": 1}
PARAMETERS = {"type": "object", "properties": {"city": CITY, "days": DAYS}, "required": ["city"]}
FUNCTION = {"name": "get_weather", "description": "The weather.", "parameters": PARAMETERS}
TOOLS = [{"type": "function", "function": FUNCTION}]
PARIS = {"city": "OUT5 Paris"}
ODD = {"z": 'OUT5 é\n"it\'s"', "a": [1, 2.5, True, {"b": None}], "x": 1e-07, "y": 0.30000000000000004}
LATER = [user("IN2 and more?"), answer("OUT2 No.")]

# Each word IN… is an input's, and each word OUT… is the assistant's.
CHATS = {
    "one turn": [user(), answer()],
    "a system message": [system(), user(), answer()],
    "an empty system message": [system(""), user(), answer()],
    "three turns": [system(), user(), answer(), *LATER, user("IN3 sure?"), answer("OUT3 Yes.")],
    "white space": [user("\n IN1 hi \n\n"), answer("\n\n OUT1 there  \n"), user(" "), answer(" OUT2")],
    "other scripts": [user("IN1 日本語 🦀 {{ x }} {% y %}"), answer("OUT1 «é» \\n 👩‍👩‍👧")],
    "an answer that repeats": [user("same words"), answer("same words"), user("same words"), answer()],
    "an answer like the prompt": [user(), answer("assistant OUT1"), user("IN2"), answer("<b>OUT2</b>")],
    "an empty answer": [user(), answer(""), *LATER],
    "a spelt end token": [user("IN1 </s> <|im_end|> <|eot_id|> IN2"), answer(), *LATER],
    "a question last": [user(), answer(), user("IN2 thanks")],
    "an answer first": [answer("IN9 Hello."), user(), answer()],
    "answers in a row": [user(), answer(), answer("OUT2 Or five."), user("IN2"), answer("OUT3")],
    "questions in a row": [user(), user("IN2 well?"), answer()],
    "a later system message": [user(), answer(), system(), *LATER],
    "parts": [in_parts(message) for message in [user(), answer(), *LATER]],
    "reasoning": [user(), answer(reasoning_content="OUT8 So.", thinking="OUT8 So.")],
    "earlier reasoning": [user(), answer(reasoning_content="OUT8 So.", thinking="OUT8 So."), *LATER],
    "think tags": [user(), answer("<think>\nOUT8 So.\n</think>\n\nOUT1 Four."), *LATER],
    "tools unused": [system(), user(), answer()],
    "tools, a last call": [user(), call(PARIS)],
    "tools, a result": [system(), user(), call(PARIS), result(), answer(), *LATER],
    "tools, two rounds": [user(), call(PARIS), result(), call({"city": "OUT6"}), result(0, "IN8"), answer()],
    "tools, two calls": [user(), call(PARIS, {"city": "OUT6"}), result(), result(1, "IN8"), answer()],
    "tools, odd arguments": [user(), call(ODD), result(), answer()],
    "tools, arguments as text": [user(), call(json.dumps(PARIS)), result(), answer()],
    "tools, text beside a call": [user(), call(PARIS, text="Let me look."), result(), answer()],
}
RECORDS = [
    {"messages": messages, "tools": TOOLS if kind.startswith("tools") else None}
    for kind, messages in CHATS.items()
]
