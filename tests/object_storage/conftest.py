import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import seaweed
from proxy import Proxy

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("TOKENFEED_BINARY", ROOT / "target" / "debug" / "tokenfeed")).absolute()


class Cli:
    """Runs the binary with its own home and cache, and with dummy keys for a loopback endpoint."""

    def __init__(self, home, endpoint):
        self.home = home
        self.env = seaweed.environment(endpoint, home)
        self.caches = 0

    def start(self, command, target, *words, env=None, **flags):
        """Each run gets an empty cache, unless it is given `cache_dir`."""
        self.caches += 1
        if command != "build":
            flags = {"cache_dir": self.home / f"cache-{self.caches}", **flags}
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
        env = {name: value for name, value in {**self.env, **(env or {})}.items() if value is not None}
        arguments, pipe = [BINARY, command, target, *words, *flags], subprocess.PIPE
        return subprocess.Popen(arguments, cwd=self.home, env=env, stdout=pipe, stderr=pipe, text=True)

    def finish(self, process):
        try:
            out, errors = process.communicate(timeout=90)
        finally:
            process.kill()
        return process.returncode, out, errors

    def run(self, *arguments, **flags):
        status, out, errors = self.finish(self.start(*arguments, **flags))
        assert status == 0, errors
        return out

    def error(self, *arguments, **flags):
        status, _, errors = self.finish(self.start(*arguments, **flags))
        assert status == 1, errors
        return errors

    def dump(self, target, **flags):
        return [json.loads(line) for line in self.run("dump", target, **flags).splitlines()]


@pytest.fixture(scope="session", autouse=True)
def binary():
    if not BINARY.exists():
        pytest.skip(f"{BINARY} is absent: run `cargo build`, or set TOKENFEED_BINARY")


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    if not seaweed.program():
        pytest.skip(seaweed.ABSENT)
    with seaweed.running(tmp_path_factory.mktemp("seaweed")) as store:
        yield store


@pytest.fixture
def proxy(store):
    with Proxy(store.port) as proxy:
        yield proxy


@pytest.fixture
def cli(proxy, tmp_path):
    return Cli(tmp_path, proxy.url)


def write_counting(folder, counts):
    """Shards whose tokens count upward, so that each value shows where it came from."""
    for number, (start, count) in enumerate(zip(np.cumsum([0, *counts]), counts, strict=False)):
        np.save(folder / f"shard_{number}.npy", np.arange(start, start + count, dtype="<u4"))
    return folder


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    """Uneven shards with about 1.2 MB in all."""
    return write_counting(tmp_path_factory.mktemp("small"), [70_001, 0, 3, 150_000, *[9_999] * 8])


@pytest.fixture(scope="session")
def small_url(store, small):
    return store.upload(small, "sets/small")


@pytest.fixture(scope="session")
def large(tmp_path_factory):
    """About 64 MiB, in shards that end in the middle of blocks."""
    return write_counting(
        tmp_path_factory.mktemp("large"), [2_900_003, 1_300_001, 4_100_000, 777_777, 7_700_000]
    )


@pytest.fixture(scope="session")
def large_url(store, large):
    return store.upload(large, "sets/large")


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """A dataset with a manifest and a document index."""
    home, random = tmp_path_factory.mktemp("built"), np.random.default_rng(1)
    texts = ["".join(random.choice(list("abcdefgh "), random.integers(1, 300))) for _ in range(3000)]
    (home / "in.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    Cli(home, "http://127.0.0.1").run("build", home / "in.jsonl", out=home / "set", shard_tokens=50_000)
    return home / "set"


@pytest.fixture(scope="session")
def built_url(store, built):
    return store.upload(built, "sets/built")
