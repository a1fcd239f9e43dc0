"""Hugging Face's trainer and Lightning's, against the rows of a plain loader."""

import json
import math
import os
import signal
import time
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

import tokenfeed

torch = pytest.importorskip("torch")
pytest.importorskip("accelerate")
pytest.importorskip("lightning")
import trainer_job as job  # noqa: E402
from test_distributed import launch  # noqa: E402
from tiny_models import documents, loss_one_by_one, tiny  # noqa: E402

import tokenfeed.hf  # noqa: E402

DOCUMENTS = documents(36)
ENDLESS = job.SETTINGS | {"epochs": None}
both = pytest.mark.parametrize("train", [job.hf, job.lightning])


@pytest.fixture
def folder(tmp_path):
    tokenfeed.build(DOCUMENTS, tmp_path / "set")
    (tmp_path / "run").mkdir()
    return tmp_path / "run"


def expected(folder, count=None, data=job.SETTINGS):
    """Each update's rows."""
    loader = tokenfeed.Loader(folder.parent / "set", **data, global_batch_size=4)
    return {
        update.update: [batch.ids[0].tolist() for batch in update]
        for update in islice(loader.updates(), count)
    }


def seen(folder, processes=1):
    """The same for what was trained on since the last call."""
    logs, updates = [folder / f"rows-{processes}-{rank}.jsonl" for rank in range(processes)], {}
    for lines in zip(*(log.read_text().splitlines() if log.exists() else [] for log in logs), strict=True):
        for update, rows in map(json.loads, lines):
            updates.setdefault(update, []).extend(rows)
    for log in logs:
        log.unlink(missing_ok=True)
    return updates


def part(updates, first, end=math.inf):
    return {number: rows for number, rows in updates.items() if first <= number < end}


@both
def test_killed_on_two_processes_and_resumed_on_one_it_sees_the_rows_of_an_unbroken_run(folder, train):
    with launch(2, job.__file__, train.__name__, folder) as launcher:
        try:
            deadline = time.monotonic() + 400
            while len(list(folder.glob("stalled-*"))) < 2:
                assert launcher.poll() is None and time.monotonic() < deadline
                time.sleep(0.05)
            for mark in folder.glob("stalled-*"):
                os.kill(int(mark.name.removeprefix("stalled-")), signal.SIGKILL)
        finally:
            launcher.terminate()
    updates = expected(folder)
    assert len(updates) > 7 and part(seen(folder, 2), 0, job.STALL_AT) == part(updates, 0, job.STALL_AT)
    # As a kill during the next save would leave it.
    (folder / "checkpoint-6").mkdir()
    resumed = train(folder, accumulation=4, resume=True)
    assert seen(folder) == part(updates, 3)

    (folder.parent / "unbroken").mkdir()
    unbroken = train(folder.parent / "unbroken", accumulation=4)
    for ours, theirs in zip(resumed.model.parameters(), unbroken.model.parameters(), strict=True):
        torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=1e-4)


@both
def test_an_endless_run_goes_on_after_its_last_step_and_a_change_needs_allowing(folder, train):
    updates = expected(folder, 9, ENDLESS)
    train(folder, 4, data=ENDLESS, max_steps=3)
    train(folder, 4, data=ENDLESS, max_steps=6, resume=True)
    train(folder, 4, data=ENDLESS, max_steps=6, resume=True)
    assert seen(folder) == part(updates, 0, 6)
    changed = ENDLESS | {"mask_across_documents": True}
    with pytest.raises(tokenfeed.CheckpointError, match="mask_across_documents"):
        train(folder, 4, data=changed, max_steps=9, resume=True)
    train(folder, 4, data=changed, max_steps=9, resume=True, allow_change=True)
    assert seen(folder) == part(updates, 6)


def test_the_trainer_s_own_number_of_epochs_ends_data_that_has_no_end(folder):
    assert job.hf(folder, 4, data=ENDLESS, num_train_epochs=2).state.global_step == len(expected(folder))
    assert seen(folder) == expected(folder)
    assert job.lightning(folder, 4, data=ENDLESS, max_epochs=2).model.estimate == len(expected(folder))
    assert seen(folder) == expected(folder)


def test_hf_s_losses_are_those_of_the_documents_one_by_one(folder):
    def loss(**settings):
        loader = tokenfeed.Loader(folder.parent / "set", **job.SETTINGS | settings)
        rows = [
            row
            for step in range(1 if "batch_size" in settings else len(loader))
            for row in loader.explain(step)
        ]
        numbers = [document["document"] for row in rows for document in row["documents"]]
        return pytest.approx(
            loss_one_by_one(tiny("llama"), [DOCUMENTS[number] for number in numbers]), rel=1e-4
        )

    trainer = job.hf(folder, 4, max_steps=1, eval_strategy="steps", eval_on_start=True)
    [evaluation, training, *_] = trainer.state.log_history
    assert (evaluation["eval_loss"], training["loss"]) == (loss(split="validation"), loss(batch_size=4))


def test_hf_trains_on_data_without_documents_and_on_an_update_without_targets(tmp_path):
    args = transformers_arguments(tmp_path, per_device_train_batch_size=1, logging_nan_inf_filter=False)
    settings = {"seq_len": 4, "epochs": 1, "order": "sequential"}
    trainer = tokenfeed.hf.Trainer(
        tiny("llama"), args, data=np.array([1, 2, 3, 4, 5] + [-100] * 4), data_settings=settings
    )
    trainer.train()
    first, second = (entry["loss"] for entry in trainer.state.log_history[:2])
    assert first > 1 and second == 0 and all(weight.isfinite().all() for weight in trainer.model.parameters())


def transformers_arguments(folder, **arguments):
    from transformers import TrainingArguments

    return TrainingArguments(
        folder, use_cpu=True, disable_tqdm=True, logging_steps=1, report_to=[], **arguments
    )


def test_settings_that_a_trainer_cannot_keep_are_refused(folder):
    for train, arguments, word in [
        (job.hf, {"data": job.SETTINGS | {"batch_size": 2}}, "batch_size"),
        (job.hf, {"data": job.SETTINGS | {"holdout": None}, "eval_strategy": "steps"}, "holdout"),
        (job.hf, {"max_steps": 1000}, "max_steps"),
        (job.hf, {"resume": True}, "no whole checkpoint"),
        (job.hf, {"resume": folder}, "tokenfeed.ckpt"),
        (job.lightning, {"data": job.SETTINGS | {"global_batch_size": 8}}, "accumulate_grad_batches"),
        (job.lightning, {"limit_train_batches": 6}, "limit_train_batches"),
    ]:
        with pytest.raises(tokenfeed.Error, match=word):
            train(folder, 4, **arguments)


def test_lightning_validates_on_the_same_batches_each_time_and_resumes_inside_an_update(folder):
    # The last checkpoint is saved after batch 10, which lies inside update 2.
    saving = {"save_on_train_epoch_end": False}
    options = {"limit_val_batches": 2, "val_check_interval": 5, "saving": saving, "data": ENDLESS}
    assert job.lightning(folder, 4, max_steps=3, **options).model.validated == [0, 1] * 3
    assert seen(folder) == expected(folder, 3, ENDLESS)
    job.lightning(folder, 2, max_steps=5, resume=True, **options | {"data": ENDLESS | {"batch_size": 2}})
    assert seen(folder) == part(expected(folder, 5, ENDLESS), 2)


def test_lightning_s_dry_run_takes_one_batch(folder):
    job.lightning(folder, 4, fast_dev_run=True, data=job.SETTINGS | {"output_dtype": "int32"})
    assert seen(folder) == {0: expected(folder)[0][:1]}


def test_lightning_s_short_epochs_go_on_through_the_stream(folder):
    job.lightning(folder, 4, limit_train_batches=8, max_epochs=2, saving={})
    job.lightning(folder, 4, limit_train_batches=8, max_epochs=99, saving={}, resume=True)
    assert seen(folder) == expected(folder)


def test_the_manual_s_recipes_for_accelerate_jax_and_context_parallelism(folder, monkeypatch):
    from test_manual import blocks

    monkeypatch.chdir(folder.parent)
    Path("train.toml").write_text(
        "seq_len = 16\nepochs = 1\ntail = 'pad'\n[[source]]\npath = 'set'\nlayout = 'best-fit'"
    )
    *_, accelerate, jax, context = (
        code for language, code in blocks("docs/trainers.md") if language == "python"
    )
    whole = pytest.approx(loss_one_by_one(tiny("llama"), DOCUMENTS), rel=1e-5)

    model = tiny("llama")
    scope = {
        "tokenfeed": tokenfeed,
        "torch": torch,
        "model": model,
        "optimizer": torch.optim.SGD(model.parameters(), 0),
    }
    losses = []
    model.register_forward_hook(lambda _, __, output: losses.append(output.loss.item()))
    exec(accelerate, scope)
    assert sum(losses) == whole
    scope["loader"].seek(0)
    scope["accelerator"].load_state("run/state")
    assert scope["loader"].step == scope["loader"].steps

    scope = {
        "tokenfeed": tokenfeed,
        "train_step": lambda *arrays: steps.append([np.array(one) for one in arrays]),
    }
    steps = []
    exec(jax, scope)
    reference = tokenfeed.Loader("train.toml", batch_size=8)
    assert [(ids.tolist(), targets.tolist()) for ids, targets, *_ in steps] == [
        (b.ids.tolist(), b.targets.tolist()) for b in reference
    ]

    shards = []
    for rank in range(2):
        scope = {"tokenfeed": tokenfeed, "torch": torch, "data_parallel": None, "cp_size": 2, "cp_rank": rank}
        exec(context, scope | {"train_step": lambda *tensors: shards.append(tensors)})
    half = len(shards) // 2
    aligned = tokenfeed.Loader("train.toml", batch_size=2, document_alignment=4, max_documents=8)
    for first, second, batch in zip(shards[:half], shards[half:], aligned, strict=True):
        assert len(first[0]) == len(second[0]) == 16 and len(first[3]) == 19
        # A document's first and last quarters go to the first rank.
        assert first[2][0] == 0 and (second[2] > 0).all()
        assert sorted(torch.cat([first[1], second[1]]).tolist()) == sorted(batch.targets.ravel().tolist())
