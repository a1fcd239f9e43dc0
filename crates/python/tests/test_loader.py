import gc
import os
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import SMALL, as_line, take

import tokenfeed
from tokenfeed import Loader


@pytest.mark.parametrize("workers", [0, 1, 3])
@pytest.mark.parametrize("dtype", ["i64", np.int32, np.dtype("uint32")])
def test_sequential_batches_are_the_tokens_and_the_tokens_one_later(data, tokens, workers, dtype):
    loader = Loader(data, **SMALL, order="sequential", epochs=1, workers=workers, output_dtype=dtype)
    ids, targets = map(np.stack, zip(*loader, strict=True))
    assert ids.dtype == targets.dtype == (np.int64 if isinstance(dtype, str) else dtype)
    assert np.array_equal(ids, tokens[:-1].reshape(25, 4, 10))
    assert np.array_equal(targets, tokens[1:].reshape(25, 4, 10))


def test_arrays_are_the_batch_s_own_memory(mixture):
    batch = next(Loader(mixture))
    assert len(batch.arrays()) == 7
    assert " ".join(batch.arrays()) == "ids targets position_ids segment_ids labels loss_mask cu_seqlens"
    for name, array in batch.arrays().items():
        assert array.base is batch
        assert array.flags.c_contiguous and array.flags.writeable
        assert np.shares_memory(array, getattr(batch, name))
    assert batch.target_count == (batch.targets != -100).sum() == batch.loss_mask.sum()


def test_an_extra_that_is_not_listed_is_none(data):
    batch = next(Loader(data, **SMALL, extras="labels"))
    assert list(batch.arrays()) == ["ids", "targets", "labels"]
    assert batch.position_ids is batch.loss_mask is batch.cu_seqlens is batch.max_seqlen is None
    assert not hasattr(batch, "label")


def test_an_array_that_is_held_is_never_overwritten(data):
    loader = Loader(data, **SMALL, prefetch=1)
    held = [next(loader).ids[1, 2:], memoryview(next(loader).targets), np.from_dlpack(next(loader).ids)]
    copies = [np.array(view) for view in held]
    take(loader, 300)
    del loader
    gc.collect()
    take(Loader(data, seq_len=10, batch_size=4), 300)
    assert all(map(np.array_equal, held, copies))


def test_dropped_batches_are_recycled(data):
    loader = Loader(data, **SMALL, workers=2, prefetch=2)
    held = [next(loader).ids for _ in range(200)]
    while_held = loader.stats().bytes_held
    del held
    take(loader, 200)
    assert loader.stats().bytes_held < while_held / 8
    assert (loader.stats().batches, loader.stats().tokens) == (400, 16_000)


def test_writing_to_a_batch_changes_no_later_one(mixture):
    expected = [as_line(batch) for batch in Loader(mixture)]
    for batch, line in zip(Loader(mixture, workers=1, prefetch=1), expected, strict=True):
        assert as_line(batch) == line
        for array in batch.arrays().values():
            array.fill(99)


def test_len_is_the_whole_run_and_an_endless_stream_has_none(data):
    loader = Loader(data, **SMALL, epochs=2)
    next(loader)
    assert (len(loader), len(list(loader))) == (50, 49)
    endless = Loader(data, **SMALL)
    assert endless and endless.steps is None
    with pytest.raises(TypeError, match="endless"):
        len(endless)


def test_a_loop_left_with_break_goes_on_at_the_next_step(data):
    loader = Loader(data, **SMALL, epochs=1)
    seen = []
    for _ in range(5):
        for batch in loader:
            seen += take([batch])
            if batch.step % 5 == 4:
                break
    assert seen == take(Loader(data, **SMALL, epochs=1))


def test_a_loop_over_an_ended_loader_names_seek(data):
    loader = Loader(data, **SMALL, epochs=1)
    iterator = iter(loader)
    first = take(iterator)
    assert take(iterator) == []
    with pytest.raises(RuntimeError, match=r"seek\(0\)"):
        iter(loader)
    loader.seek(0)
    assert take(loader) == first


def test_seek_and_batch_reach_any_step(data):
    expected = take(Loader(data, **SMALL), 40)
    loader = Loader(data, **SMALL, epochs=2)
    for step in [31, 2, np.int64(17)]:
        loader.seek(step)
        assert take([loader.batch(5)]) == expected[5:6]
        assert (loader.step, take(loader, 3)) == (step, expected[step : step + 3])
    for step in [-1, 51, 2**70]:
        with pytest.raises(IndexError, match=str(step)):
            loader.seek(step)
    assert take(loader, 1) == expected[20:21]


def test_an_error_comes_at_its_step_and_stays_until_a_seek(data):
    loader = Loader(data, **SMALL, order="sequential", vocab_size=130)
    assert len(take(loader, 3)) == 3
    for _ in range(2):
        with pytest.raises(tokenfeed.DataError, match=r"shard_0\.npy: token 130 at offset 130"):
            take(loader)
        assert loader.state_dict()["step"] == 3
    loader.seek(1)
    assert next(loader).step == 1


def test_threads_that_share_a_loader_get_each_step_once(data):
    loader = iter(Loader(data, **SMALL, epochs=20))
    with ThreadPoolExecutor(4) as pool:
        seen = [item for items in pool.map(take, [loader] * 4) for item in items]
    assert sorted(seen) == take(Loader(data, **SMALL, epochs=20))


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="needs /proc")
def test_closing_or_dropping_a_loader_ends_its_threads(data):
    def threads():
        return set(os.listdir("/proc/self/task"))

    def end_soon(started):
        return any(not started & threads() or threading.Event().wait(0.01) for _ in range(1000))

    before = threads()
    with Loader(data, **SMALL, workers=3) as loader:
        batch, started = next(loader), threads() - before
    assert len(started) >= 3 and end_soon(started)
    assert np.array_equal(batch.ids + 1, batch.targets)
    with pytest.raises(tokenfeed.UsageError, match="closed"):
        next(loader)

    loader = Loader(data, **SMALL, workers=3)
    started = threads() - before
    del loader
    assert len(started) >= 3 and end_soon(started)


def test_explain_find_and_plan_agree_with_the_batches(data):
    loader = Loader(data, **SMALL, epochs=1)
    starts = {"shard_0.npy": 0, "shard_1.npy": 300, "shard_2.npy": 307}
    assert [starts[row["shard"]] + row["offset"] for row in loader.explain(9)] == list(
        loader.batch(9).ids[:, 0]
    )
    [hit] = loader.find("shard_2.npy", 100)
    assert 407 in loader.batch(hit["step"]).ids[hit["row"]]
    assert loader.plan()["sources"][0]["samples"] == 100
    assert tokenfeed.inspect(data, scan=True)["vocab_size"] == 1001


@pytest.mark.parametrize(
    "convert",
    [
        *(
            lambda tokens, dtype=dtype: tokens.astype(dtype)
            for dtype in ["i2", "u2", ">u2", "i4", "u4", "i8", "u8"]
        ),
        lambda tokens: np.repeat(tokens, 2)[::2],
        lambda tokens: np.frombuffer(b"\0" + tokens.tobytes(), np.uint16, offset=1),
        lambda tokens: [tokens[:5], tokens[5:5], tokens[5:].copy()],
        lambda tokens: tokens.tolist(),
    ],
)
def test_an_array_gives_the_batches_of_the_same_tokens_in_files(data, tokens, convert):
    assert take(Loader(convert(tokens), **SMALL), 30) == take(Loader(data, **SMALL), 30)


def test_an_array_is_read_in_place_and_kept_alive():
    tokens = np.arange(100)
    alive = weakref.ref(tokens)
    loader = Loader(tokens, seq_len=4, order="sequential", workers=0)
    tokens[0] = 55
    del tokens
    assert next(loader).ids.tolist() == [[55, 1, 2, 3]]
    assert alive() is not None


def test_an_array_of_two_dimensions_holds_rows():
    batch = next(Loader(np.asfortranarray([[1, 2, 3], [4, 5, -100]]), batch_size=2, order="sequential"))
    assert (batch.ids.tolist(), batch.targets.tolist()) == ([[1, 2], [4, 5]], [[2, 3], [5, -100]])
