"""A passage is found whatever stands around it, under real tokenizers."""

import random
import re
import warnings
from pathlib import Path

import pytest

import tokenfeed

TEXT = (Path(__file__).parents[3] / "docs/building.md").read_text()
BEFORE = ["", " ", "  ", "\n", "(", '"', "word", "1", "é", ":\n\n"]
AFTER = ["", " ", ".", "\n\n", "s", "'s", ")", "23", "日本"]
MODELS = [
    "openai-community/gpt2",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "google-t5/t5-small",
    "google-bert/bert-base-uncased",
]


@pytest.mark.parametrize("model", MODELS)
def test_a_passage_of_eight_words_is_found_and_another_inner_word_is_not(model, tmp_path):
    chance, words = random.Random(0), list(re.finditer(r"\S+", TEXT))
    starts = chance.sample(range(len(words) - 30), 300)
    passages = [TEXT[words[at].start() : words[at + chance.choice([7, 7, 12, 29])].end()] for at in starts]
    documents = [chance.choice(BEFORE) + passage + chance.choice(AFTER) for passage in passages]
    with warnings.catch_warnings(record=True):
        try:
            tokenfeed.build(documents, tmp_path / "out", tokenizer=model, shard_tokens=500)
        except tokenfeed.SettingError as error:
            pytest.skip(f"{model} cannot be downloaded: {error}")
    loader = tokenfeed.Loader(tmp_path / "out", seq_len=32, batch_size=1, epochs=1, tail="pad")

    found = {(match["query"], match["record"] - 1) for match in loader.find_text(passages) if match["hits"]}
    assert [passage for number, passage in enumerate(passages) if (number, number) not in found] == []

    def changed(passage, place):
        word = list(re.finditer(r"\S+", passage))[place]
        return passage[: word.start()] + "zebra" + passage[word.end() :]

    assert loader.find_text([changed(passage, place) for passage in passages for place in (1, -2)]) == []


def test_the_queries_lead_from_a_passage_to_its_update_and_back(tmp_path):
    passage = "one two three four five six seven eight"
    tokenfeed.build(["first", "", f"It says {passage}."], tmp_path / "out")
    loader = tokenfeed.Loader(
        tmp_path / "out", seq_len=8, batch_size=1, global_batch_size=2, order="sequential"
    )
    for _ in range(3):
        next(loader)
    [match] = loader.find_text(passage)
    assert (match["document"], match["record"]) == (1, 3)
    assert [(hit["step"], hit["seen"]) for hit in match["hits"]] == [
        (2, True),
        (3, False),
        (4, False),
        (5, False),
    ]
    assert [hit["step"] for hit in loader.find_document(1)["hits"]] == [0, 1, 2, 3, 4, 5]
    assert [row["text"] for row in loader.explain(update=1)] == ["e two th", "ree four"]
    assert loader.document(1)["text"] == f"It says {passage}.<|endoftext|>"
    with pytest.warns(tokenfeed.DataWarning, match="fewer than 8 words"):
        assert len(loader.find_text("two three")) == 1
