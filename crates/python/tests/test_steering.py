"""Updates, validation, skips and bans, from Python."""

import numpy as np
import pytest

import tokenfeed
import tokenfeed.torch

LOADERS = pytest.mark.parametrize("loader_type", [tokenfeed.Loader, tokenfeed.torch.Loader])
PLAIN = {"seq_len": 4, "batch_size": 2, "order": "sequential"}


@LOADERS
def test_updates_come_whole_and_count_on_after_a_resume(loader_type, tokens):
    loader = loader_type(tokens[:43], global_batch_size=6, epochs=1, tail="pad", **PLAIN)
    first, last = loader.updates()
    assert [(update.update, len(update), update.target_count) for update in (first, last)] == [
        (0, 3, 24),
        (1, 3, 18),
    ]
    assert [(batch.update, batch.ends_update) for batch in last] == [(1, False), (1, False), (1, True)]
    assert loader.update_count == 2
    resumed = loader_type(tokens[:43], resume=first.state_dict(), tail="pad", **PLAIN)
    assert [(batch.update, int(batch.ids[0, 0])) for batch in next(resumed.updates())] == [(1, 24)]


def test_an_update_that_fails_halfway_is_not_in_the_state(tokens):
    loader = tokenfeed.Loader(tokens, global_batch_size=8, vocab_size=50, **PLAIN)
    with pytest.raises(tokenfeed.DataError, match="vocab_size"):
        list(loader.updates())
    assert loader.state_dict()["step"] == 4


@LOADERS
def test_every_loop_over_a_validation_loader_gives_all_of_the_holdout(loader_type, tokens):
    sources = [{"name": "b", "path": tokens[500:]}, {"name": "a", "path": tokens[:500]}]
    loader = loader_type(source=sources, holdout=10, split="validation", extras="source_ids", **PLAIN)
    next(loader)
    for _ in range(2):
        batches = list(loader)
        assert [batch.source_ids.tolist() for batch in batches] == [[0, 0], [0, 1], [1, 1]]
        targets = [target for batch in batches for target in batch.targets.flatten().tolist() if target >= 0]
        assert targets == [*range(491, 500), *range(992, 1001)]


def test_skipped_rows_count_towards_epochs_but_not_tokens(tokens):
    settings = {"skip": [{"at_update": 1, "updates": 4}], "epochs": 1, **PLAIN}
    loader = tokenfeed.Loader(tokens, **settings)
    assert [next(loader).position for _ in range(2)] == [0, 10]
    assert loader.stats().sources == {"data": tokenfeed.SourceStats(rows=4, tokens=16, epochs=12 / 250)}
    assert (loader.find("memory", 9), loader.find_skipped("memory", 9)[0]["position"]) == ([], 2)
    assert loader.plan()["skips"] == [{"at_update": 1, "at_token": 8, "updates": 4, "rows": 8}]
    dataset = tokenfeed.Dataset(tokens, **settings)
    assert (len(dataset), dataset[2].ids[0]) == (242, 40)


@pytest.mark.parametrize("banned", [[0], {0}, np.array([0]), range(1), "file"])
def test_bans_are_numbers_or_a_file(banned, tokens, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").write_text("0\n")
    loader = tokenfeed.Loader(tokens, eos_id=4, exclude_documents=banned, pad_id=9, epochs=1, **PLAIN)
    assert next(loader).ids.tolist() == [[9, 9, 9, 9], [9, 5, 6, 7]]
    assert (loader.plan()["trained_tokens"], loader.plan(scan=True)["trained_tokens"]) == (None, 995)
