"""Warnings, notices, settings that cannot be meant, changed files and secrets."""

import json
import logging
import os
import pathlib
import pickle
import time
import warnings

import numpy as np
import pytest
from support import SMALL, take

import tokenfeed
from tokenfeed import Dataset, DataWarning, Loader

pytestmark = pytest.mark.filterwarnings("error::tokenfeed.DataWarning")
DOUBTFUL = {**SMALL, "layout": "documents", "eos_id": 5000}


def overwrite(path):
    with path.open("r+b") as file:
        file.seek(128)
        file.write(bytes(path.stat().st_size - 128))
    os.utime(path, (0, 0))


def test_a_warning_has_its_own_category_points_at_the_caller_and_comes_once(data):
    with pytest.warns(DataWarning, match="eos_id") as caught:
        loader = Loader(data, **DOUBTFUL)
    assert [warning.filename for warning in caught] == [__file__]
    assert issubclass(DataWarning, UserWarning)
    take(loader, 3)
    loader.load_state_dict(loader.state_dict())
    take(loader, 3)

    with pytest.warns(DataWarning, match="eos_id") as caught:
        dataset = Dataset(data, **DOUBTFUL)
        tokenfeed.inspect(data, **DOUBTFUL)
    assert len(caught) == 2
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(dataset))[0], dataset[0])


def test_a_warning_comes_even_if_opening_then_fails(data):
    for opener in [Loader, Dataset, tokenfeed.inspect]:
        with pytest.warns(DataWarning, match="moved"), pytest.raises(tokenfeed.SettingError, match="rows"):
            opener(data, **SMALL, range="..90%", exclude="shard_1.npy", layout="rows")


def test_a_notice_goes_to_the_logger(tmp_path, caplog):
    (tmp_path / "chat.jsonl").write_text(json.dumps({"input_ids": [5, 6, 7], "loss_mask": [0, 0, 1]}))
    with caplog.at_level(logging.INFO, "tokenfeed"):
        loader = Loader(tmp_path / "chat.jsonl", seq_len=2)
    mask, layout = caplog.messages
    assert "loss_mask" in mask and "best-fit" in layout
    assert next(loader).targets.tolist() == [[-100, 7]]
    assert loader.explain(0)[0]["masked"] == [{"start": 0, "tokens": 2}]
    assert tokenfeed.inspect(tmp_path / "chat.jsonl", seq_len=2, scan=True)["trained_tokens"] == 1


def test_a_launcher_s_process_needs_its_rank_and_world_size(data, monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "4")
    monkeypatch.setenv("SLURM_PROCID", "1")
    with pytest.warns(DataWarning, match="world_size"):
        Loader(data, **SMALL)
    with pytest.raises(tokenfeed.SettingError, match="rank"):
        Loader(data, **SMALL, world_size=2)
    first = take(Loader(data, **SMALL, world_size=4, rank=0), 1)
    assert first == take(Loader(data, **SMALL, world_size=1), 1)
    assert len(Dataset(data, **SMALL)) == 100


def test_no_state_lies_past_a_wrong_step_and_a_warning_of_a_running_loader_arrives(data):
    loader = Loader(data, **SMALL, order="sequential", workers=0)
    next(loader)
    state = loader.state_dict()
    batch = next(loader)
    overwrite(data / "shard_0.npy")
    for owner in [loader, batch]:
        with pytest.raises(tokenfeed.DataError, match=r"shard_0\.npy"):
            owner.state_dict()
    assert state["step"] == 1
    with pytest.warns(DataWarning, match="lies past step 1"), pytest.raises(tokenfeed.DataError):
        next(loader)


def test_a_slow_trainer_gets_the_error_at_its_next_step(data):
    loader, dataset = Loader(data, **SMALL), Dataset(data, **SMALL, order="sequential")
    take(loader, 25)
    assert dataset[1].ids[0] == 10
    overwrite(data / "shard_0.npy")
    time.sleep(1.1)
    for read in [lambda: next(loader), lambda: next(loader), lambda: dataset[1]]:
        with pytest.raises(tokenfeed.DataError, match=r"shard_0\.npy"):
            read()


def test_no_exception_holds_the_secrets_of_a_url(data):
    # None of these opens the URL.
    url = "http://me:PASS@127.0.0.1:1/a.npy?sig=SECRET"
    state = Loader(data, **SMALL).state_dict()
    for call in [
        lambda: Loader(data, **SMALL, exclude=url),
        lambda: Loader(data, **SMALL, order=url),
        lambda: Loader(data, **SMALL, output_dtype=url),
        lambda: Loader(data, **SMALL, resume=url),
        lambda: Loader(pathlib.Path(url), **SMALL),
        lambda: Loader(pathlib.Path("http://me:PASS@127.0.0.1:1/a.toml")),
        lambda: tokenfeed.save_state(state, url),
    ]:
        with pytest.raises(tokenfeed.Error) as caught:
            call()
        assert "PASS" not in repr(caught.value) and "SECRET" not in repr(caught.value)


def test_an_ordinary_run_gives_no_warning(mixture):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert len(take(Loader(mixture))) == 32
    assert caught == []
