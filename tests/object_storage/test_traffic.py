"""What is fetched, and what is kept."""

import json
import threading
import time
from contextlib import contextmanager

import numpy as np

# Blocks of 1 MiB, which begin anywhere in a page.
BLOCKS = {"seq_len": 1024, "batch_size": 8, "order": "block", "block_size": 256, "window_blocks": 4}
WINDOW = 4 << 20
# For each shard, its header and the pages that its fingerprint reads; and a listing.
PROBES = 5 * 5 * 4096 + 4096


def size_of(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


@contextmanager
def watching(folder):
    """Gathers the size of a folder, on disk or as listed, every few milliseconds."""
    sizes, done = [], threading.Event()

    def watch():
        while not done.wait(0.005):
            stats = [path.stat() for path in folder.rglob("*")]
            sizes.append(sum(max(stat.st_size, stat.st_blocks * 512) for stat in stats))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield sizes
    finally:
        done.set()
        watcher.join()


def test_eight_ranks_together_fetch_little_more_than_the_data(cli, proxy, large, large_url):
    for rank in range(8):
        cli.run("bench", large_url, rank=rank, world_size=8, epochs=1, seconds=80, **BLOCKS)
    print(f"fetched {proxy.sent / size_of(large):.4f} times the data in {len(proxy.paths)} requests")
    assert 0.99 * size_of(large) <= proxy.sent <= 1.1 * size_of(large)


def test_a_deep_resume_fetches_one_window_before_its_first_batch(cli, proxy, large, large_url, tmp_path):
    cli.dump(large, skip=1700, steps=1, checkpoint=tmp_path / "run", **BLOCKS)
    # What is asked for after the first batch is still waiting when that batch is read here.
    proxy.delay = 0.5
    process = cli.start("dump", large_url, steps=1, checkpoint=tmp_path / "run", **BLOCKS)
    batch, sent = json.loads(process.stdout.readline()), proxy.sent
    assert cli.finish(process)[0] == 0
    print(f"fetched {sent} bytes before the first batch; a window has {WINDOW}")
    assert [batch] == cli.dump(large, skip=1701, steps=1, **BLOCKS)
    assert sent <= WINDOW + PROBES + 4 * 2 * 4096


def test_processes_share_a_cache_and_keep_it_within_its_size(cli, proxy, large_url, tmp_path):
    flags = {**BLOCKS, "world_size": 3, "epochs": 1, "seconds": 80, "window_blocks": 2}
    with watching(tmp_path / "shared") as sizes:
        cache = {"cache_dir": tmp_path / "shared", "cache_size": 24 << 20}
        ranks = [cli.start("bench", large_url, rank=rank, **cache, **flags) for rank in range(3)]
        assert [cli.finish(rank)[0] for rank in ranks] == [0, 0, 0]
    assert proxy.sent > 60 << 20
    assert 23 << 20 < max(sizes) <= 24 << 20


def test_what_one_process_fetched_serves_the_next(cli, proxy, small, small_url, tmp_path):
    flags = {"seq_len": 128, "batch_size": 8, "epochs": 1, "cache_dir": tmp_path / "shared"}
    cli.dump(small_url, order="sequential", **flags)
    proxy.paths.clear()
    assert cli.dump(small_url, **flags) == cli.dump(small, **flags)
    assert not [path for path in proxy.paths if ".npy" in path]


def test_a_cache_smaller_than_a_window_gives_the_same_stream(cli, large, large_url, tmp_path):
    flags = {**BLOCKS, "steps": 8, "prefetch": 1, "cache_size": 300_000, "cache_dir": tmp_path / "tiny"}
    assert cli.dump(large_url, **flags) == cli.dump(large, **flags)
    assert size_of(tmp_path / "tiny") <= 300_000


def test_a_cache_whose_writers_are_killed_stays_right_and_bounded(cli, proxy, large, large_url, tmp_path):
    flags = {**BLOCKS, "cache_dir": tmp_path / "shared", "cache_size": 20 << 20}
    for attempt in range(4):
        writers = [cli.start("bench", large_url, seconds=80, seed=seed, **flags) for seed in [0, attempt]]
        goal = proxy.sent + (attempt + 1) * 2_700_000
        while proxy.sent < goal:
            assert all(writer.poll() is None for writer in writers)
            time.sleep(0.001)
        for writer in writers:
            writer.kill()
        assert [cli.finish(writer)[0] for writer in writers] == [-9, -9]
        assert cli.dump(large_url, steps=12, **flags) == cli.dump(large, steps=12, **flags)
        assert size_of(tmp_path / "shared") <= 20 << 20


def test_workers_in_sequential_order_fetch_long_ranges(cli, proxy, large_url):
    cli.run("bench", large_url, order="sequential", seq_len=1024, batch_size=8, steps=1000)
    assert proxy.sent > 1000 * 8 * 4096 and len(proxy.paths) < 150


def test_a_mixture_in_block_order_is_read_ahead_by_weight(cli, proxy, store, tmp_path):
    """Each source is one window. The first has three quarters of the weight."""
    folder = tmp_path / "sources"
    folder.mkdir()
    for number in range(13):
        np.save(folder / f"{number}.npy", np.arange(1 << 20, dtype="<u4") + number)
    flags = {**BLOCKS, "block_size": 32, "window_blocks": 32, "steps": 4}

    def dump(root):
        sources = [
            f'[[source]]\nname = "s{number}"\npath = "{root}/{number}.npy"\nweight = {1 if number else 36}\n'
            for number in range(13)
        ]
        (tmp_path / "mixture.toml").write_text("".join(sources))
        return cli.dump(tmp_path / "mixture.toml", **flags)

    assert dump(store.upload(folder, "sets/mixture").rstrip("/")) == dump(folder)
    print(f"fetched {proxy.sent / WINDOW:.2f} windows")
    assert proxy.sent < 2 * WINDOW
