import itertools
import json
import logging

import numpy as np
import pytest

import tokenfeed
from tokenfeed import Loader, build, build_files
from tokenfeed._errors import DataWarning

pytestmark = pytest.mark.filterwarnings("error")


def stored(folder):
    """The tokens, as NumPy alone reads them."""
    return [token for path in sorted(folder.glob("*.npy")) for token in np.load(path).ravel().tolist()]


def test_texts_become_bytes_with_an_end_token(tmp_path):
    summary = build((text for text in ["to be", "", "café"]), tmp_path / "out", shard_tokens=5)
    assert stored(tmp_path / "out") == [*b"to be", 256, *"café".encode(), 256]
    assert (summary.shards, summary.documents, summary.empty_documents, summary.dtype) == (3, 2, 1, "u16")


def test_a_tokenizer_file_is_used(tmp_path):
    model = {"type": "WordLevel", "vocab": {"?": 0, "to": 1, "be": 2}, "unk_token": "?"}
    path = tmp_path / "tokenizer.json"
    path.write_text(json.dumps({"version": "1.0", "pre_tokenizer": {"type": "Whitespace"}, "model": model}))
    build([{"body": "to be or"}], tmp_path / "out", column="body", tokenizer=path, eos_count=0, bos_id=2)
    assert stored(tmp_path / "out") == [2, 1, 2, 0]


def test_ids_come_in_any_sequence_and_keep_their_documents(tmp_path):
    documents = [[1, 2], (3,), range(4, 7), np.array([7, 0, 8], ">u2")[::2], [], {"input_ids": [9]}]
    assert build(documents, tmp_path / "out", out_dtype=np.uint8).dtype == "u8"
    batch = next(Loader(tmp_path / "out", layout="documents", seq_len=3, batch_size=5, order="sequential"))
    assert batch.ids.tolist() == [[1, 2, 0], [3, 0, 0], [4, 5, 6], [7, 8, 0], [9, 0, 0]]


@pytest.mark.parametrize(
    ("row", "mask", "targets"),
    [
        ({"labels": [-100, -100, 7, 8]}, None, [-100, 7, 8]),
        ({"labels": [-100, -100, 7, 8]}, "none", [6, 7, 8]),
        ({"keep": [False, True, False, True]}, "keep", [6, -100, 8]),
        ({"labels": [0, 0, 1, 1], "attention_mask": [1, 1, 1, 0]}, None, [-100, 7, -100]),
        ({"completion_mask": [0, 0, 1, 1], "labels": 3}, None, [-100, 7, 8]),
        ({"assistant_masks": np.array([0.0, 1.0, 0.0, 1.0])}, None, [6, -100, 8]),
        ({"attention_mask": [1, 2, 2, 0], "loss_mask": [0, 0, 1, 1]}, None, [-100, 7, -100]),
        ({"attention_mask": [1, 1, 1, 0], "loss_mask": [0, 0, 1, 1]}, "loss_mask", [-100, 7, 8]),
        ({"attention_mask": [1, 1, 1, 0]}, "none", [6, 7, 8]),
    ],
)
def test_a_row_s_mask_is_stored(tmp_path, row, mask, targets):
    summary = build([row | {"input_ids": [5, 6, 7, 8]}], tmp_path / "out", mask=mask)
    assert (summary.trained_tokens, summary.untrained_documents) == (3 - targets.count(-100), 0)
    assert next(Loader(tmp_path / "out", seq_len=3)).targets.tolist() == [targets]


@pytest.mark.parametrize(
    "bad",
    [
        None,
        5,
        [-1],
        {"input_ids": [1], "loss_mask": [1]},
        [1.5],
        [[1], [2]],
        [2**63],
        b"text",
        "\ud800",
        {"other": 1},
        "text",
    ],
)
def test_a_bad_document_is_named_or_left_out(tmp_path, caplog, bad):
    with pytest.raises(tokenfeed.DataError, match=r"document 2: .*skip_bad=True"):
        build([[1], bad, [2]], tmp_path / "out")
    with caplog.at_level(logging.WARNING, "tokenfeed"):
        assert build([[1], bad, [2]], tmp_path / "out", skip_bad=True).bad_records == 1
    assert "document 2" in caplog.text
    assert stored(tmp_path / "out") == [1, 2]


@pytest.mark.parametrize("exception", [KeyError, KeyboardInterrupt])
def test_the_iterable_s_exception_comes_through_and_the_build_goes_on(tmp_path, exception):
    def documents(fail_at=None):
        for number in range(400):
            if number == fail_at:
                raise exception("mine")
            yield np.full(5000, number)

    with pytest.raises(exception, match="mine"):
        build(documents(fail_at=390), tmp_path / "out", shard_tokens=100_000)
    assert stored(tmp_path / "out") == []
    assert build(documents(), tmp_path / "out", shard_tokens=100_000).resumed_shards > 0
    assert stored(tmp_path / "out") == np.repeat(np.arange(400), 5000).tolist()


def test_progress_is_reported_and_can_stop_an_endless_build(tmp_path):
    def progress(documents, tokens):
        assert tokens == documents * 1001
        if documents:
            raise TimeoutError

    with pytest.raises(TimeoutError):
        build(itertools.repeat("x" * 1000), tmp_path / "out", progress=progress)
    assert build(itertools.repeat("x" * 1000), tmp_path / "out", token_limit=1e4).tokens == 10_000


def test_an_existing_dataset_is_kept_unless_told(tmp_path):
    out = tmp_path / "--append"
    build([[1]], out)
    with pytest.raises(ValueError, match="/--append already holds a dataset; pass append=True"):
        build([[2]], out)
    build([[3]], out, append=True)
    assert stored(out) == [1, 3]
    build([[4]], out, overwrite=True)
    assert stored(out) == [4]


@pytest.mark.parametrize(
    "options",
    [{"eos_id": -1}, {"row_len": "5"}, {"shard_tokens": 0}, {"out_format": "csv"}, {"out_dtype": float}],
)
def test_a_bad_option_is_named(tmp_path, options):
    with pytest.raises(tokenfeed.SettingError, match=f"^{next(iter(options))}: "):
        build(["text"], tmp_path / "out", **options)


def test_one_string_is_not_taken_for_its_letters(tmp_path):
    with pytest.raises(TypeError, match="iterable of texts"):
        build("corpus.txt", tmp_path / "out")


def test_default_masks_are_named_and_refused_only_where_they_hide_a_token(tmp_path, caplog):
    row = {"input_ids": [5, 6], "attention_mask": [1, 1]}
    build([row], tmp_path / "out", out_format="megatron")
    assert caplog.text.count("attention_mask") == 1
    with pytest.raises(tokenfeed.SettingError, match="attention_mask, which megatron"):
        build([row, row | {"attention_mask": [1, 0]}], tmp_path / "other", out_format="megatron")
    with pytest.raises(tokenfeed.DataError, match="document 1: its attention_mask has 1 values for 2"):
        build([row | {"attention_mask": [1]}], tmp_path / "other")
    # The mask belongs to input_ids.
    assert build([row | {"answer": [7, 8, 9]}], tmp_path / "other", column="answer").trained_tokens == 2


def test_warnings_are_raised_once_at_the_caller_and_kept_in_the_summary(tmp_path):
    row = {"text": "a", "input_ids": [5, 6], "labels": [-100, 6]}
    (tmp_path / "a.jsonl").write_text("")
    for documents, words in [
        ([row, row], "input_ids and labels"),
        ([str(tmp_path / "a.jsonl")], r"paths.*tokenfeed\.build_files"),
        ([{"input_ids": [5, 6], "loss_mask": [0, 0]}], "no token is trained on"),
    ]:
        with pytest.warns(DataWarning, match=words) as caught:
            summary = build(documents, tmp_path / "out", overwrite=True)
        assert [(str(one.message), one.filename) for one in caught] == [(*summary.warnings, __file__)]
    assert build([row], tmp_path / "out", column="text", overwrite=True).warnings == ()


def test_special_tokens_are_given_by_their_text(tmp_path):
    summary = build(["a"], tmp_path / "out", bos_id="<|endoftext|>", eos_id="\n")
    assert (stored(tmp_path / "out"), summary.bos_id, summary.eos_id) == ([256, 97, 10], 256, 10)


def test_files_are_read_with_the_command_s_options(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "a.csv").write_text("n,body\n1,a\n")
    (tmp_path / "b.dat").write_text("b\nc\n")
    np.arange(9, dtype="<u2").tofile(tmp_path / "ids.bin")
    for inputs, options, tokens in [
        (tmp_path / "a.csv", {"column": "body"}, [97, 256]),
        (["~/*.dat"], {"input_format": "text", "split": "line", "eos_count": 0}, [98, 99]),
        (str(tmp_path / "ids.bin"), {"dtype": np.uint16, "format": "raw", "range": "2..5"}, [2, 3, 4]),
    ]:
        assert build_files(inputs, "~/out", overwrite=True, **options).tokens == len(tokens)
        assert stored(tmp_path / "out") == tokens
    with pytest.raises(tokenfeed.SettingError, match=r"^split: "):
        build_files(tmp_path / "b.dat", tmp_path / "other", split="word")
    with pytest.raises(tokenfeed.DataError, match="build_files reads files"):
        build([tmp_path / "a.csv"], tmp_path / "other")
