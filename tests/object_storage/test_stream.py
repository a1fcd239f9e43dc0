"""A bucket gives the stream that its files give, whatever the network does."""

import hashlib
import json

import numpy as np
import pytest
from conftest import ROOT

SHAPE = {"seq_len": 128, "batch_size": 8, "seed": 3}
BLOCKS = {**SHAPE, "order": "block", "block_size": 64, "window_blocks": 4}


def rows(*ranks):
    return [row for step in zip(*ranks, strict=True) for batch in step for row in batch["ids"]]


@pytest.mark.parametrize("order", ["global", "sequential", "partitioned", "block"])
def test_maps_reads_and_s3_give_the_same_stream(cli, small, small_url, order):
    flags = {**(BLOCKS if order == "block" else SHAPE), "order": order, "epochs": 1}
    mapped = cli.dump(small, io="mmap", **flags)
    assert len(mapped) == 292
    assert all(row == list(range(row[0], row[0] + 128)) for row in rows(mapped))
    assert cli.dump(small, io="read", **flags) == mapped
    assert cli.dump(small_url, **flags) == mapped


@pytest.mark.parametrize("layout", ["packed", "best-fit"])
def test_a_manifest_and_its_document_edges_are_read_from_a_bucket(cli, built, built_url, layout):
    flags = {**BLOCKS, "layout": layout, "extras": "position_ids,segment_ids", "steps": 80}
    assert cli.dump(built_url, **flags) == cli.dump(built, **flags)
    cli.run("verify", built_url)


def test_opening_a_dataset_with_a_manifest_touches_no_shard(cli, proxy, built, built_url):
    assert json.loads(cli.run("inspect", built_url, "--json"))["shards"] == len(list(built.glob("*.npy"))) > 5
    assert not [path for path in proxy.paths if ".npy" in path]


def test_every_other_tools_sample_gives_its_tokens_from_a_bucket(cli, store):
    samples = ROOT.parent / "shared" / "formats"
    if not samples.exists():
        pytest.skip(f"{samples} is absent")
    url = store.upload(samples / "cases", "formats/cases").removesuffix("cases")
    for case in json.loads((samples / "expected.json").read_text()):
        if "names" in case:
            assert case["names"] in cli.error("cat", url + case["path"], **case["needs"])
        else:
            tokens = cli.run("cat", url + case["path"], **case["needs"])
            assert hashlib.sha256(tokens.encode()).hexdigest() == case["sha256"], case["name"]


@pytest.mark.parametrize("name", ["small", "built"])
def test_a_checkpoint_from_local_files_resumes_on_their_copy_and_back(cli, request, tmp_path, name):
    local, url = request.getfixturevalue(name), request.getfixturevalue(f"{name}_url")
    parts = [
        cli.dump(target, steps=9, checkpoint=tmp_path / "run", **SHAPE) for target in [local, url, local]
    ]
    assert [batch for part in parts for batch in part] == cli.dump(local, steps=27, **SHAPE)


def test_block_order_resumes_on_other_workers_and_another_world_size(cli, small, small_url, tmp_path):
    whole = rows(*[cli.dump(small, rank=rank, world_size=2, steps=220, **BLOCKS) for rank in range(2)])
    cli.dump(small_url, rank=1, world_size=2, workers=3, steps=100, checkpoint=tmp_path / "saved", **BLOCKS)
    resumed = []
    for rank in range(3):
        (own := tmp_path / f"rank-{rank}").write_bytes((tmp_path / "saved").read_bytes())
        resumed.append(
            cli.dump(small_url, rank=rank, world_size=3, workers=rank, steps=80, checkpoint=own, **BLOCKS)
        )
    assert rows(*resumed) == whole[1600:]


@pytest.mark.parametrize("flags", [SHAPE, {**BLOCKS, "block_size": 16}], ids=["global", "block"])
def test_delay_resets_503s_and_cut_bodies_leave_the_stream_unchanged(cli, proxy, small, small_url, flags):
    proxy.delay, proxy.share = 0.05, 0.05
    assert cli.dump(small_url, epochs=1, **flags) == cli.dump(small, epochs=1, **flags)
    assert set(proxy.failed) == {"reset", "503", "cut"}


def test_timeouts_429s_and_500s_are_retried(cli, proxy, small, small_url):
    proxy.share, proxy.faults = 0.15, ["429", "stall", "500", "cut"]
    remote = cli.dump(small_url, steps=20, env={"AWS_TIMEOUT": "500ms"}, **BLOCKS)
    assert remote == cli.dump(small, steps=20, **BLOCKS)
    assert set(proxy.failed) == set(proxy.faults)


def test_a_listing_of_several_pages_is_read_whole_and_in_natural_order(cli, proxy, store, tmp_path):
    (folder := tmp_path / "many").mkdir()
    for number in range(1100):
        np.save(folder / f"part_{number}.npy", np.array([number], "<u2"))
    url = store.upload(folder, "sets/many")
    assert cli.run("cat", url).split() == [str(number) for number in range(1100)]
    assert any("continuation-token" in path for path in proxy.paths)
    assert cli.run("cat", f"{url}/part_109?.npy").split() == [str(number) for number in range(1090, 1100)]


def test_urls_name_objects_folders_and_globs_as_paths_do(cli, store):
    for number, key in enumerate(["a b+c%20é/x.bin", "a b+c%20é/y.bin", "a b+c%20é2/x.bin", "deep/er/z.bin"]):
        store.put(f"names/{key}", bytes([number, 0]))
    store.put("names/a b+c%20é/", b"")
    store.put("names/a b+c%20é/_SUCCESS", b"")
    cases = {"a b+c%20é": "01", "a b+c%20é/": "01", "a b+c%20é/y.bin": "1", "*/x.bin": "02", "**/z.bin": "3"}
    for path, tokens in cases.items():
        assert cli.run("cat", f"s3://corpus/names/{path}", dtype="u16").split() == list(tokens), path
