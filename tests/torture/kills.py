"""Jobs of several ranks, killed at random moments and resumed with other workers, ranks and batch sizes."""

import json
import time
from collections import Counter
from itertools import product

from support import PAD, counting, kill

ORDERS = ["global", "sequential", "partitioned", "block"]
LAYOUTS = ["packed", "rows", "documents", "best-fit"]
SEQ_LEN = 16
ROW_LEN = SEQ_LEN + 1
WEIGHTS = {"web": (5, 1), "code": (3, 0), "books": (1, 2)}


def run(box, random, args):
    sources = {}
    for i, name in enumerate(WEIGHTS):
        count = random.randint(20, 40) if i else 300
        sources[name] = counting(random, 100_000 * (i + 1), count * ROW_LEN, 12)
        box.shards(name, sources[name], [ROW_LEN * cut for cut in random.sample(range(1, count), 5)])

    recipes, totals = list(product(ORDERS, LAYOUTS, [1, len(sources)])), Counter()
    for i, (order, layout, count) in enumerate(recipes):
        chosen = dict(list(sources.items())[:count])
        (box / "run.toml").write_text(config(order, layout, chosen, seed=random.randrange(1000)))
        (box / "job.ckpt").unlink(missing_ok=True)
        samples, jobs = [], 0
        while jobs < len(range(i, args.kills, len(recipes))) or not samples:
            steps = killed_job(box, random, (random.randint(1, 4), random.randint(1, 5)), totals)
            assert not steps or steps[0][0]["position"] == len(samples)
            samples += [row for lines in steps for line in lines for row in rows(line)]
            jobs += 1
        assert samples == uninterrupted(box, len(samples)), f"{order}, {layout}, {count} source(s)"
        for name, tokens in chosen.items():
            own = [ids for source, ids, _ in samples if source == name]
            totals["epochs"] += check_epochs(own, ids_of_an_epoch(tokens, layout))
        totals.update(jobs=jobs, samples=len(samples))
    return (
        f"{totals['jobs']} jobs killed ({totals['processes']} processes, "
        f"{len(list(box.folder.glob('.checkpoint-*')))} of them inside a save) in {len(recipes)} recipes; "
        f"all {totals['samples']} samples as in an unbroken run, with {totals['epochs']} whole epochs"
    )


def config(order, layout, sources, seed):
    lines = [f"{seed = }", f'order = "{order}"', f'layout = "{layout}"', f"seq_len = {SEQ_LEN}"]
    lines += ['dtype = "u32"', "eos_id = 1", "block_size = 7", "window_blocks = 3"]
    lines += [f"row_len = {ROW_LEN}"] if layout == "rows" else []
    for name in sources:
        lines += ["[[source]]", f'name = "{name}"', f'path = "{name}"', f"weight = {WEIGHTS[name][0]}"]
    if len(sources) > 1:
        lines += ["[[phase]]", f"from_token = {300 * SEQ_LEN}"]
        lines += [f"weights.{name} = {WEIGHTS[name][1]}" for name in sources]
    return "\n".join(lines)


def rows(step):
    return list(zip(step["sources"], step["ids"], step["targets"], strict=True))


def killed_job(box, random, shape, totals, flags=""):
    """The steps that a trainer would keep: those before the checkpoint of its slowest rank.

    `shape` is the number of ranks and the batch size. Each step is a list with every rank's line.
    """
    ranks, batch_size = range(shape[0]), shape[1]
    first = box.json("inspect job.ckpt")["step"] if (box / "job.ckpt").exists() else 0
    checkpoints, outputs = [box / f"{rank}.ckpt" for rank in ranks], [box / f"{rank}.out" for rank in ranks]
    shared = f"--world-size {len(ranks)} --batch-size {batch_size} --workers {random.randint(0, 4)} {flags}"
    processes = []
    for rank, checkpoint, output in zip(ranks, checkpoints, outputs, strict=True):
        checkpoint.unlink(missing_ok=True)
        if (box / "job.ckpt").exists():
            checkpoint.write_bytes((box / "job.ckpt").read_bytes())
        saving = f"--checkpoint {checkpoint.name} --checkpoint-every {random.randint(1, 3)}"
        with output.open("wb") as file:
            processes.append(box.start(f"dump run.toml {shared} --rank {rank} {saving}", stdout=file))
    # Sometimes while they start, mostly while they print and save.
    if random.randrange(8) > 0:
        while any(out.stat().st_size == 0 for out in outputs) and all(p.poll() is None for p in processes):
            time.sleep(0.0005)
    time.sleep(random.uniform(0, 0.02))
    assert sum(map(kill, processes)) == len(processes), "an endless stream ended"
    totals["processes"] += len(processes)
    if not all(checkpoint.exists() for checkpoint in checkpoints):
        return []

    end, slowest = min((box.json(f"inspect {path.name}")["step"], path) for path in checkpoints)
    slowest.replace(box / "job.ckpt")
    printed = [output.read_text().split("\n")[:-1][: end - first] for output in outputs]
    assert all(len(lines) == end - first for lines in printed), "a checkpoint is ahead of what was delivered"
    return [[json.loads(line) for line in lines] for lines in zip(*printed, strict=True)]


def uninterrupted(box, count):
    # The first job's workers, ranks and batch size chose these two for the whole run.
    saved = box.json("inspect job.ckpt")["settings"]
    keys = [f"--{key.replace('_', '-')} {saved[key]}" for key in ("partitions", "run_length") if key in saved]
    return rows(json.loads(box.text(f"dump run.toml --steps 1 --batch-size {count} {' '.join(keys)}")))


def ids_of_an_epoch(tokens, layout):
    if layout == "packed":
        return tokens[: (len(tokens) - 1) // SEQ_LEN * SEQ_LEN]
    if layout == "rows":
        return [token for i, token in enumerate(tokens) if i % ROW_LEN < SEQ_LEN]
    return tokens


def check_epochs(samples, epoch):
    """Checks from the tokens alone that none comes again before all have come. Returns the whole epochs."""
    left, whole = Counter(epoch), 0
    for token in (token for ids in samples for token in ids if token != PAD):
        assert left[token] > 0, f"token {token} came twice in an epoch"
        left[token] -= 1
        if left[token] == 0:
            del left[token]
        if not left:
            left, whole = Counter(epoch), whole + 1
    return whole
