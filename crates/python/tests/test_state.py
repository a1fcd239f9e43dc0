import json
from pathlib import Path

import pytest
from support import SMALL, command, take

import tokenfeed
from tokenfeed import Loader


@pytest.mark.parametrize("order", ["global", "partitioned"])
def test_a_state_from_any_step_resumes_with_other_workers(data, order):
    settings = SMALL | {"epochs": 1, "order": order}
    loader = Loader(data, **settings, workers=3)
    states = [loader.state_dict(), *(loader.state_dict() for _ in loader)]
    expected = take(Loader(data, **settings, workers=3))
    resumed = Loader(data, **settings, workers=1)
    assert len(states) == 26
    for step, state in enumerate(states):
        resumed.load_state_dict(json.loads(json.dumps(state)))
        assert (state["step"], take(resumed)) == (step, expected[step:])


def test_a_state_loaded_after_iter_moves_that_iterator(data):
    expected = take(Loader(data, **SMALL, epochs=1))
    loader = Loader(data, **SMALL, epochs=1)
    state = loader.batch(10).state_dict()
    iterator = iter(loader)
    for count in [2, None, None]:  # Fresh, under way, and spent.
        loader.load_state_dict(state)
        assert take(iterator, count) == expected[11:][:count]


def test_a_batch_s_state_is_the_one_just_after_it(data):
    loader = Loader(data, **SMALL)
    batch, state = next(loader), loader.state_dict()
    rest = take(loader, 5)
    assert batch.state_dict() == state
    assert take(Loader(data, **SMALL, resume=state), 5) == rest


@pytest.mark.parametrize(("dtype", "default"), [("int64", -100), ("int32", -100), ("uint32", 2**32 - 1)])
def test_the_default_ignore_index_may_be_written_out_at_a_resume(data, dtype, default):
    loader = Loader(data, **SMALL, output_dtype=dtype)
    take(loader, 2)
    resumed = Loader(data, **SMALL, output_dtype=dtype, ignore_index=default, resume=loader.state_dict())
    assert (resumed.stream_id, take(resumed, 3)) == (loader.stream_id, take(loader, 3))


def test_a_refused_state_leaves_the_loader_as_it_was(data):
    loader = Loader(data, **SMALL)
    take(loader, 2)
    state = loader.state_dict()
    text = state["checkpoint"]
    for bad, message in [
        (Loader(data, **SMALL | {"seed": 4}).state_dict(), "seed"),
        ({"loader": state}, "state_dict"),
        ("loader.ckpt", "load_state"),
        (state | {"step": 9}, "call seek"),
        (state | {"checkpoint": text[:-8]}, "damaged"),
        (state | {"checkpoint": "!" + text[1:]}, "damaged"),
    ]:
        with pytest.raises(tokenfeed.CheckpointError, match=message):
            loader.load_state_dict(bad)
    with pytest.raises(TypeError):
        loader.load_state_dict(None)
    assert take(loader, 3) == take(Loader(data, **SMALL), 5)[2:]


def test_new_weights_need_allow_change_once(tokens):
    def mixed(weight, **arguments):
        sources = [
            {"name": "a", "path": tokens, "weight": 1},
            {"name": "b", "path": tokens, "weight": weight},
        ]
        return Loader(source=sources, **SMALL, **arguments)

    state = next(mixed(1)).state_dict()
    changed = mixed(1e6)
    with pytest.raises(tokenfeed.CheckpointError, match=r"allow.change"):
        changed.load_state_dict(state)
    changed.load_state_dict(state, allow_change=True)
    assert next(changed).sources == ["b"] * 4
    assert mixed(1e6, resume=changed.state_dict()).step == 2


def test_resume_gets_past_a_shard_that_no_longer_opens(data):
    state = next(Loader(data, **SMALL, order="sequential")).state_dict()
    (data / "shard_1.npy").write_bytes(b"\x93NUMPY")
    loader = Loader(data, **SMALL, order="sequential", exclude="shard_1.npy", resume=state, allow_change=True)
    assert loader.batch(7).ids[:, 0].tolist() == [280, 0, 0, 310]


def test_the_states_of_the_first_release_continue_their_streams():
    release = Path(__file__).parents[3] / "tests/fixtures/65c3eda"
    for line in (release / "python/states.jsonl").read_text().splitlines():
        run = json.loads(line)
        loader = tokenfeed.Loader(release / run["target"], **run["settings"])
        loader.load_state_dict(run["state"])
        assert loader.stream_id == run["stream_id"]
        assert [[ids, targets] for _, ids, targets in take(loader, 3)] == run["batches"]


def test_inspect_takes_a_checkpoint_as_a_file_or_a_state(mixture, tmp_path):
    loader = tokenfeed.Loader(mixture)
    take(loader, 3)
    tokenfeed.save_state(loader.state_dict(), tmp_path / "saved")
    expected = json.loads(command("inspect", tmp_path / "saved", "--json"))
    assert expected["step"] == 3
    assert tokenfeed.inspect(tmp_path / "saved") == tokenfeed.inspect(loader.state_dict()) == expected
