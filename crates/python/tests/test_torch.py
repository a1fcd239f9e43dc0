import io
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import SMALL, take

import tokenfeed

torch = pytest.importorskip("torch")
from torch.utils.data import DataLoader, IterableDataset  # noqa: E402

from tokenfeed.torch import Batch, Dataset, Loader  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:.*(fork|worker processes).*")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
# A tensor on `meta` has no values, but it takes the path of a real device, so it tests the bookkeeping.
DEVICES = [None, "meta", pytest.param("cuda", marks=needs_gpu)]


def steps(batches):
    return [batch.step for batch in batches]


@pytest.mark.parametrize("device", [None, pytest.param("cuda", marks=needs_gpu)])
def test_tensors_equal_the_arrays(mixture, device):
    batches = list(Loader(mixture, device=device, output_dtype=torch.int32))
    for batch, expected in zip(batches, tokenfeed.Loader(mixture, output_dtype="i32"), strict=True):
        for name, array in expected.arrays().items():
            np.testing.assert_array_equal(getattr(batch, name).cpu().numpy(), array, strict=True)
        for name in ["step", "position", "shape", "sources", "max_seqlen", "target_count", "ignore_index"]:
            assert getattr(batch, name) == getattr(expected, name)


def test_a_tensor_is_no_copy_and_outlives_its_loader(tokens):
    loader = Loader(torch.from_numpy(tokens.astype(np.int64)), **SMALL, order="sequential", prefetch=1)
    batch = next(loader)
    batch.targets[0] = -100
    assert batch.target_count == 30
    row = batch.ids[1]
    del batch
    take(loader, 200)
    del loader
    assert row.tolist() == list(range(10, 20))


@pytest.mark.parametrize("device", DEVICES)
def test_a_batch_that_is_only_copied_ahead_is_not_in_the_state(data, device):
    loader = Loader(data, **SMALL, epochs=1, device=device)
    iterator = iter(loader)
    batch = next(iterator)
    assert batch.ids.device.type == (device or "cpu")
    assert loader.stats().batches == (2 if device else 1)
    state = loader.state_dict()
    assert (loader.step, state) == (1, batch.state_dict())
    loader.seek(20)
    assert next(iterator).step == 20
    loader.load_state_dict(state)
    for batch in iterator:
        if batch.step == 23:
            break
    assert (steps(loader), steps(iterator), loader.step) == ([24], [], 25)
    with pytest.raises(RuntimeError, match=r"seek\(0\)"):
        iter(loader)


@pytest.mark.parametrize("device", DEVICES)
def test_an_error_met_ahead_waits_for_its_step(data, device):
    loader = Loader(data, **SMALL, order="sequential", vocab_size=130, device=device)
    assert [next(loader).step for _ in range(3)] == [0, 1, 2]
    with pytest.raises(tokenfeed.DataError, match="token 130"):
        next(loader)
    assert loader.step == 3


def test_a_failed_copy_skips_no_batch(data, monkeypatch):
    loader = Loader(data, **SMALL, epochs=1, device="meta")
    next(loader)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Batch, "to", lambda *_: 1 / 0)
        next(loader)
    assert steps(loader) == list(range(1, 25))


@needs_gpu
def test_batches_can_be_pinned(data):
    assert all(tensor.is_pinned() for tensor in next(Loader(data, **SMALL, pin_memory=True)))


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_without_a_gpu_pinning_warns_and_cuda_is_refused(data):
    with pytest.warns(UserWarning, match="nothing is pinned"):
        assert next(Loader(data, **SMALL, pin_memory=True)).step == 0
    with pytest.raises(tokenfeed.SettingError, match="no GPU"):
        Loader(data, **SMALL, device="cuda")


def test_the_state_passes_through_torch_save(data):
    loader, file = Loader(data, **SMALL), io.BytesIO()
    take(loader, 3)
    torch.save({"loader": loader.state_dict()}, file)
    state = torch.load(io.BytesIO(file.getvalue()), weights_only=True)["loader"]
    assert take(Loader(data, **SMALL, resume=state), 4) == take(loader, 4)


class Opens(IterableDataset):
    def __init__(self, data):
        self.data = data

    def __iter__(self):
        return iter(tokenfeed.Loader(self.data, **SMALL))


@pytest.mark.parametrize(
    ("make", "start"),
    [
        (lambda data: Loader(data, **SMALL), "fork"),
        (lambda data: Loader(data, **SMALL), "spawn"),
        (lambda data: tokenfeed.Loader(data, **SMALL, epochs=1), "fork"),
        (Opens, "fork"),
    ],
)
def test_a_loader_in_a_data_loader_s_workers_is_refused(data, make, start):
    batches = DataLoader(
        make(data), batch_size=None, num_workers=2, multiprocessing_context=start, timeout=60
    )
    with pytest.raises((tokenfeed.UsageError, TypeError), match=r"tokenfeed\.Dataset"):
        next(iter(batches))


def test_a_data_loader_without_workers_passes_batches_through(data):
    wrapped = DataLoader(Loader(data, **SMALL, epochs=1), batch_size=None)
    assert (len(wrapped), take(wrapped)) == (25, take(Loader(data, **SMALL, epochs=1)))


@pytest.mark.parametrize(("start", "workers"), [("fork", 2), ("spawn", 1)])
def test_a_data_loader_over_a_dataset_gives_the_loader_s_batches(data, start, workers):
    batches = DataLoader(Dataset(data, **SMALL), 4, num_workers=workers, multiprocessing_context=start)
    for batch, expected in zip(batches, Loader(data, **SMALL, epochs=1), strict=True):
        assert torch.equal(batch.ids, expected.ids) and torch.equal(batch.targets, expected.targets)


@pytest.mark.parametrize("device", DEVICES)
def test_threads_that_share_a_loader_get_every_batch_once(data, device):
    loader = Loader(data, **SMALL, epochs=40, device=device)
    iterator, interval = iter(loader), sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            taken = list(pool.map(steps, [iterator] * 4))
    finally:
        sys.setswitchinterval(interval)
    assert sorted(step for own in taken for step in own) == list(range(1000))
    assert loader.state_dict()["step"] == 1000


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_dcp_accepts_a_change_of_course_only_when_asked(tokens, tmp_path):
    import torch.distributed.checkpoint as dcp

    before, after = (tokenfeed.torch.Loader(tokens, seq_len=length) for length in (10, 20))
    before.seek(4)
    dcp.save({"loader": before}, checkpoint_id=tmp_path / "saved")
    with pytest.raises(tokenfeed.CheckpointError, match="seq_len"):
        dcp.load({"loader": after}, checkpoint_id=tmp_path / "saved")
    dcp.load({"loader": after.allowing_change()}, checkpoint_id=tmp_path / "saved")
    assert after.step == 4 and next(after).ids[0, :10].tolist() == next(before).ids[0].tolist()
