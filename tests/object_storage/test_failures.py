"""What goes wrong is reported with its place and its fix, and without secrets."""

import json
import time

import pytest
import seaweed

SHAPE = {"seq_len": 128, "batch_size": 8}
TOKEN = "dummy-session-token"


def finish_after(cli, process, change):
    """The steps and the error of a run that meets `change` after its first step."""
    lines = [process.stdout.readline()]
    change()
    lines += process.stdout
    status, _, errors = cli.finish(process)
    assert status == 1, errors
    return [json.loads(line) for line in lines], errors


@pytest.mark.parametrize("change", ["replaced", "deleted"])
def test_an_object_that_changes_mid_run_is_an_error_and_none_of_its_new_tokens_arrive(
    cli, store, small, change
):
    url, key = store.upload(small, change), f"{change}/shard_3.npy"
    old = (small / "shard_3.npy").read_bytes()
    changes = {
        "replaced": lambda: store.put(key, old[:128] + bytes(len(old) - 128)),
        "deleted": lambda: store.client.delete_object(Bucket=seaweed.BUCKET, Key=key),
    }
    # Without a cache nothing is read ahead, and a full pipe holds the run.
    process = cli.start("dump", url, epochs=1, cache_size=0, **SHAPE)
    steps, errors = finish_after(cli, process, changes[change])
    assert f"{url}/shard_3.npy" in errors and change in errors
    assert steps == cli.dump(small, steps=len(steps), **SHAPE)


def test_a_listed_shard_that_is_replaced_before_its_first_read_is_an_error(cli, store, built):
    url, shard = store.upload(built, "late"), built / "shard-00003.npy"

    def replace():
        # The store's clock has whole seconds.
        time.sleep(2.1)
        store.put(f"late/{shard.name}", shard.read_bytes()[:-2] + b"\1\0")

    # A listing would tell the shard's version. With none, only its date shows the change.
    cli.env["AWS_ACCESS_KEY_ID"] = seaweed.BLIND_KEY
    process = cli.start("dump", url, epochs=1, order="sequential", cache_size=0, workers=0, **SHAPE)
    _, errors = finish_after(cli, process, replace)
    assert f"{url}/{shard.name}" in errors and "replaced" in errors


def test_an_outage_is_reported_after_retries_and_the_checkpoint_resumes(
    cli, proxy, small, small_url, tmp_path
):
    flags = {**SHAPE, "checkpoint": tmp_path / "run", "checkpoint_every": 1}
    proxy.faults = ["503"]
    process = cli.start("dump", small_url, cache_size=0, env={"TOKENFEED_RETRY_SECONDS": "1"}, **flags)
    steps, errors = finish_after(cli, process, lambda: setattr(proxy, "share", 1))
    assert f"{small_url}/shard_" in errors and "503" in errors and "attempts" in errors
    # Backoff: a second holds a handful of attempts for each worker, not hundreds.
    assert 3 <= proxy.failed["503"] <= 30
    proxy.share = 0
    assert steps + cli.dump(small_url, steps=5, **flags) == cli.dump(small, steps=len(steps) + 5, **SHAPE)


@pytest.mark.parametrize(
    ("url", "env", "words"),
    [
        ("s3://corpus/sets/smal", {}, ["s3://corpus/sets/smal", "no such file"]),
        ("s3://corpus/sets", {}, ["holds no shards", "s3://corpus/sets/"]),
        ("s3://corpus/sets/small/../x", {}, ["is not a key"]),
        ("s3://nowhere/sets", {}, ["s3://nowhere/sets", "bucket's name"]),
        (
            "s3://corpus/sets/small",
            {"AWS_SECRET_ACCESS_KEY": "wrong-secret"},
            ["403", "AWS_SECRET_ACCESS_KEY"],
        ),
        ("s3://corpus/sets/small/*.npy", {"AWS_ACCESS_KEY_ID": "WRONGKEY"}, ["403", "AWS_ACCESS_KEY_ID"]),
        ("s3://corpus/sets/small", {"AWS_ALLOW_HTTP": None}, ["AWS_ALLOW_HTTP=true"]),
        ("s3://corpus/sets/small", {"TOKENFEED_RETRY_SECONDS": "soon"}, ["TOKENFEED_RETRY_SECONDS", "soon"]),
        ("s3://corpus/sets/small", {"AWS_ACCESS_KEY_ID": seaweed.BLIND_KEY}, ["sets/small", "403"]),
    ],
)
def test_a_mistake_is_named_with_its_fix(cli, small_url, url, env, words):
    errors = cli.error("cat", url, env=env)
    assert all(word in errors for word in words), errors


def test_keys_that_may_not_list_still_read_a_manifest_or_a_file(cli, built, built_url, small_url):
    blind = {"AWS_ACCESS_KEY_ID": seaweed.BLIND_KEY}
    assert cli.dump(built_url, steps=5, env=blind, **SHAPE) == cli.dump(built, steps=5, **SHAPE)
    assert cli.run("cat", f"{small_url}/shard_2.npy", env=blind).split() == ["70001", "70002", "70003"]


def test_no_secret_reaches_a_log_an_error_a_checkpoint_or_the_cache(cli, proxy, store, small_url, tmp_path):
    store.put("masks/shard_3.bin", bytes([0, 1]) * 75_000)
    signed, mask = (
        store.client.generate_presigned_url("get_object", Params={"Bucket": seaweed.BUCKET, "Key": key})
        for key in ["sets/small/shard_3.npy", "masks/shard_3.bin"]
    )
    signatures = [url.split("X-Amz-Signature=")[1][:64] for url in [signed, mask]]
    secrets = [seaweed.KEY, seaweed.SECRET, TOKEN, "hunter2", *signatures]
    cli.env |= {"RUST_LOG": "trace", "TOKENFEED_RETRY_SECONDS": "0.3"}
    shown = []

    def run(expected, *arguments, **flags):
        status, out, errors = cli.finish(cli.start(*arguments, cache_size=100_000, **flags))
        assert status == expected, errors[-2000:]
        shown.append(out + errors)

    for number, url in enumerate([small_url, signed]):
        run(0, "dump", url, steps=2, checkpoint=tmp_path / f"{number}.ckpt", **SHAPE)
        run(0, "inspect", url, "--json", **SHAPE)
        run(0, "inspect", url, **SHAPE)
        run(0, "explain", url, step=1, **SHAPE)
        run(0, "verify", url)
        run(1, "dump", url, seq_len=10**8)
    run(0, "dump", signed, mask=mask, steps=2, checkpoint=tmp_path / "masked.ckpt", **SHAPE)
    run(1, "dump", small_url, mask=mask, **SHAPE)
    run(1, "dump", signed, checkpoint=tmp_path / "0.ckpt", **SHAPE)
    run(1, "cat", f"s3://{seaweed.KEY}:{seaweed.SECRET}@corpus/sets/small")
    proxy.share = 1
    for fault in ["400", "403", "503", "reset"]:
        proxy.faults = [fault]
        run(1, "cat", small_url, env={"AWS_SESSION_TOKEN": TOKEN})
        run(1, "cat", signed.replace(store.url, proxy.url.replace("://", "://user:hunter2@")))
    assert "retrying a request" in "".join(shown)
    shown += [f"{path} {path.read_text('latin-1')}" for path in tmp_path.rglob("*") if path.is_file()]
    assert [secret for secret in secrets if any(secret in text for text in shown)] == []
