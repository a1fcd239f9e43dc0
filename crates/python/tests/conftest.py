import os

import numpy as np
import pytest


@pytest.fixture(autouse=True)
def private_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("WORLD_SIZE", raising=False)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def tokens():
    """They count upward, so each value tells where it came from."""
    return np.arange(1001, dtype=np.uint16)


@pytest.fixture
def data(tmp_path, tokens):
    folder = tmp_path / "data"
    folder.mkdir()
    for number, shard in enumerate(np.split(tokens, [300, 307])):
        np.save(folder / f"shard_{number}.npy", shard)
    return folder


@pytest.fixture
def mixture(tmp_path, data):
    """A config file with two sources, a phase, documents and every extra."""
    np.save(tmp_path / "code.npy", np.random.default_rng(1).integers(0, 12, 700, dtype=np.uint32))
    path = tmp_path / "train.toml"
    path.write_text("""
        seq_len = 8
        batch_size = 4
        seed = 7
        eos_id = 0
        max_tokens = 1000
        tail = "pad"
        extras = ["position_ids", "segment_ids", "cu_seqlens", "loss_mask", "labels"]

        [[source]]
        name = "web"
        path = "data"
        weight = 0.7

        [[source]]
        name = "code"
        path = "code.npy"
        layout = "best-fit"
        weight = 0.3

        [[phase]]
        from_token = 400
        weights = { web = 0.2, code = 0.8 }
    """)
    return path
