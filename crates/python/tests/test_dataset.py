import pickle

import numpy as np
import pytest
from support import SMALL

import tokenfeed
from tokenfeed import Dataset, DataWarning, Loader


@pytest.mark.parametrize("order", ["global", "sequential", "partitioned", "block"])
@pytest.mark.parametrize("workers", [None, 0, 3])
def test_sample_i_is_the_loader_s_row_at_position_i(data, order, workers):
    settings = SMALL | {"order": order, "workers": workers, "world_size": 5, "epochs": 2, "block_size": 7}
    ranks = [Loader(data, **settings, rank=rank) for rank in range(5)]
    rows = [row for step in zip(*ranks, strict=True) for batch in step for row in zip(*batch, strict=True)]
    dataset = Dataset(data, **settings, rank=1)
    assert (len(dataset), dataset.stream_id) == (200, ranks[0].stream_id)
    assert np.array_equal(list(dataset), rows)


def test_an_endless_stream_gives_one_epoch(data):
    dataset = Dataset(data, **SMALL)
    assert sorted(ids[0] for ids, _ in dataset) == list(range(0, 1000, 10))
    assert np.array_equal(dataset[-1], dataset[np.int32(99)])
    for index in [100, -101]:
        with pytest.raises(IndexError, match="has 100"):
            dataset[index]


def test_dicts_carry_the_extras_of_a_row(mixture):
    batch, sample = Loader(mixture).batch(3), Dataset(mixture, as_dict=True)[14]
    assert set(sample) == {"input_ids", "targets", "position_ids", "segment_ids", "loss_mask", "labels"}
    for name, array in sample.items():
        assert np.array_equal(array, getattr(batch, name.removeprefix("input_"))[2])


def test_a_pickled_dataset_has_the_same_samples(mixture, tokens):
    for dataset in [Dataset(mixture), Dataset(tokens, seq_len=10, output_dtype="i32")]:
        copy = pickle.loads(pickle.dumps(dataset))
        assert np.array_equal(list(copy), list(dataset))
        assert copy[0].ids.dtype == dataset[0].ids.dtype


def test_a_copy_refuses_data_that_has_changed(data):
    pickled = pickle.dumps(Dataset(data, **SMALL))
    (data / "shard_1.npy").unlink()
    with pytest.raises(tokenfeed.DataError, match="changed"):
        pickle.loads(pickled)[0]


@pytest.mark.filterwarnings("error")
def test_a_shuffled_read_is_warned_of_only_if_there_are_phases(mixture):
    phased, plain = Dataset(mixture), Dataset(mixture, phase=[])
    shuffled = np.random.default_rng(0).permutation(len(phased))
    for index in [7, 3, *range(len(phased)), *range(1, len(phased), 4), *range(len(phased))]:
        phased[index]
    for index in shuffled:
        plain[index]
    with pytest.warns(DataWarning, match="out of order") as warned:
        for index in shuffled:
            phased[index]
    assert len(warned) == 1
