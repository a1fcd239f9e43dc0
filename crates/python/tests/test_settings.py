import os
import pickle

import numpy as np
import pytest
from support import SMALL, as_line, take

import tokenfeed
from tokenfeed import Loader


def test_keyword_arguments_can_say_all_that_a_file_does(mixture, data):
    loader = Loader(
        seq_len=np.int64(8),
        batch_size=4,
        seed=7,
        eos_id=0,
        max_tokens=1e3,
        tail="pad",
        epochs=None,
        extras=("position_ids", "segment_ids", "cu_seqlens", "loss_mask", "labels"),
        source=[
            {"name": "web", "path": data, "weight": np.float64(0.7), "layout": None},
            {"name": "code", "path": np.load(data.parent / "code.npy"), "layout": "best-fit", "weight": 0.3},
        ],
        phase=[{"from_token": 400, "weights": {"web": 0.2, "code": 0.8}}],
    )
    assert list(map(as_line, loader)) == list(map(as_line, Loader(mixture)))


def test_an_array_replaces_the_path_in_a_file(tmp_path, data, tokens):
    (tmp_path / "a.toml").write_text('seq_len = 10\n[[source]]\npath = "absent"')
    assert take(Loader(tmp_path / "a.toml", path=tokens, **SMALL), 5) == take(Loader(data, **SMALL), 5)


def test_the_largest_seed_and_numpy_types_are_taken(tmp_path, tokens):
    tokens.tofile(tmp_path / "raw.bin")
    loaders = [Loader(tmp_path / "raw.bin", dtype=np.uint16, seq_len=10, seed=2**64 - n) for n in (1, 2)]
    assert take(loaders[0], 5) != take(loaders[1], 5)


@pytest.mark.parametrize("name", ["día 1, [x]", os.fsdecode(b"caf\xe9")])
def test_any_folder_name_opens(data, tokens, name):
    folder = data.rename(data.with_name(name))
    assert take(Loader(folder, **SMALL), 3) == take(Loader(tokens, **SMALL), 3)


def test_relative_paths_survive_a_change_of_directory(data, monkeypatch):
    monkeypatch.chdir(data.parent)
    loader, dataset = Loader("data", **SMALL), tokenfeed.Dataset("data", **SMALL)
    monkeypatch.chdir("/")
    loader.load_state_dict(loader.state_dict())
    assert np.array_equal(next(loader).ids[0], pickle.loads(pickle.dumps(dataset))[0].ids)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"batchsize": 2}, "did you mean batch_size"),
        ({"batch_size": -1}, "batch_size: is -1"),
        ({"batch_size": True}, "batch_size: is true"),
        ({"seed": 2**64}, "seed"),
        ({"max_tokens": float("inf")}, "max_tokens"),
        ({"order": object()}, "order: is of type object"),
        ({"range": range(5)}, "range: is of type range"),
        ({"output_dtype": np.float32}, "output_dtype: is float32"),
        ({"output_dtype": "uint32", "ignore_index": -1}, "ignore_index"),
        ({"source": [{"path": "other"}]}, "source: is given beside"),
        ({"allow_change": True}, "allow_change: belongs to one resume"),
    ],
)
def test_a_bad_setting_is_a_value_error_that_names_it(data, settings, message):
    with pytest.raises(ValueError, match=message) as caught:
        Loader(data, **SMALL | settings)
    assert isinstance(caught.value, tokenfeed.SettingError)


@pytest.mark.parametrize("target", [None, 5, np.zeros(50), np.zeros((2, 3, 4), int), b"\1\0\2\0", [[1], 2]])
def test_what_is_not_data_is_refused(target):
    with pytest.raises(tokenfeed.SettingError, match="path"):
        Loader(target, seq_len=1)


def test_missing_files_are_file_not_found_errors(data):
    with pytest.raises(FileNotFoundError, match="absent") as caught:
        Loader(data / "absent", seq_len=4)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    with pytest.raises(FileNotFoundError, match=r"absent\.toml"):
        Loader(data / "absent.toml")
    with pytest.raises(FileNotFoundError, match=r"absent\.ckpt"):
        Loader(data, seq_len=4, resume=data / "absent.ckpt")


def test_a_distributed_job_must_say_which_rank_this_is(data, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(tokenfeed.SettingError, match="WORLD_SIZE is 2"):
        Loader(data, **SMALL)
    assert len(tokenfeed.Dataset(data, **SMALL)) == 100
