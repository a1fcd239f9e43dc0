"""Chats with a real model's tokenizer, and from Python's own rows."""

import datetime
import json
import subprocess

import pytest
from support import COMMAND

import tokenfeed

transformers = pytest.importorskip("transformers")
from chat_samples import answer, stored, user  # noqa: E402

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def theirs():
    try:
        return transformers.PreTrainedTokenizerFast.from_pretrained(MODEL)
    except OSError as error:
        pytest.skip(f"{MODEL} cannot be downloaded: {error}")


def trained(theirs, ids, mask):
    return theirs.decode([token for token, flag in zip(ids, mask, strict=True) if flag])


def test_one_command_takes_share_gpt_to_shards_that_train_on_exactly_the_assistant(theirs, tmp_path):
    chats = [
        ["What is 12 * 12?", "144."],
        ["Say: assistant", "assistant", "Say: assistant", "Again?\n\n```py\nprint('é 🦀')\n```\n"],
        [" <b>\n", "It is <b>."],
    ]
    records = [
        {"conversations": [{"from": ["human", "gpt"][i % 2], "value": text} for i, text in enumerate(texts)]}
        for texts in chats
    ]
    (tmp_path / "chats.json").write_text(json.dumps(records, indent=2))
    line = [*COMMAND, "build", "chats.json", "--tokenizer", MODEL, "--chat", "--out", "out"]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "trained | 144.<|im_end|>" in done.stdout and "warning" not in done.stderr
    for texts, (ids, mask) in zip(chats, stored(tmp_path / "out").values(), strict=True):
        messages = [[user, answer][i % 2](text) for i, text in enumerate(texts)]
        assert ids == theirs.apply_chat_template(messages)["input_ids"]
        assert trained(theirs, ids, mask) == "".join(text + "<|im_end|>" for text in texts[1::2])


def test_the_keywords_of_build_are_the_flags(theirs, tmp_path):
    template = tmp_path / "t.jinja"
    template.write_text("{{ strftime_now('%Y') }}{{ mood }}" + theirs.chat_template)
    rows = [7, {"messages": [user("a"), answer("b"), user("c"), answer("d")], "id": 5, "image": object()}]
    summary = tokenfeed.build(
        rows,
        tmp_path / "out",
        tokenizer=MODEL,
        chat=True,
        train_on="last",
        chat_template=template,
        chat_date=datetime.date(1999, 1, 2),
        chat_vars={"mood": "!"},
        keep="id",
        skip_bad=True,
    )
    assert summary.example[0][0].startswith("1999!") and summary.example[1] == ("d<|im_end|>", True)
    document = tokenfeed.Loader(tmp_path / "out", layout="best-fit", seq_len=99, batch_size=1).document(0)
    assert (document["record"], document["fields"], summary.bad_records) == (2, {"id": 5}, 1)


def test_chats_without_chat_and_its_keywords_without_chat_are_refused(tmp_path):
    with pytest.raises(tokenfeed.DataError, match="chat=True"):
        tokenfeed.build([{"messages": [user(), answer()]}], tmp_path)
    with pytest.raises(tokenfeed.SettingError, match=r"train_on: .*chat=True"):
        tokenfeed.build(["a"], tmp_path, train_on="last")
    summary = tokenfeed.build([{"prompt": "a", "completion": "b"}], tmp_path)
    assert summary.example == (("a", False), ("b", True))
