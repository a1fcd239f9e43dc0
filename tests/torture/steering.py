"""Jobs that are killed at random moments, and resumed with a new length, ranks, weights, skips and bans.

Each source is also dumped alone, one sample a row and with no change. Whatever the jobs did, their rows must
go through those slots in order, and leave out only the slots that were skipped or banned.
"""

import json
from collections import Counter
from itertools import accumulate, product

from kills import LAYOUTS, ORDERS, killed_job, rows
from support import EOS, PAD, counting

SAMPLE_LEN, ROW_LEN, SOURCES = 8, 9, ["books", "code", "web"]


def run(box, random, args):
    documents = {}
    for i, name in enumerate(SOURCES):
        count = random.randint(20, 200)
        tokens = counting(random, 100_000 * (i + 1), count * ROW_LEN, 12)
        box.shards(name, tokens, [ROW_LEN * cut for cut in random.sample(range(1, count), 3)])
        starts = (before == EOS != token for before, token in zip([PAD, *tokens], tokens, strict=False))
        documents[name] = dict(zip(tokens, accumulate(starts), strict=True))

    recipes, totals = list(product(ORDERS, LAYOUTS)), Counter()
    for i, (order, layout) in enumerate(recipes):
        (box / "job.ckpt").unlink(missing_ok=True)
        job, steps, jobs = Job(order, layout, random.randrange(1000)), [], 0
        while jobs < len(range(i, args.kills // 2, len(recipes))) or not steps:
            job.change(random, steps[-1][0][0] if steps else {"update": 0, "ends_update": True})
            (box / "run.toml").write_text(job.config(SOURCES))
            kept = killed_job(box, random, (job.ranks, job.batch_size), totals, "--allow-change")
            steps += [(lines, dict(job.bans), job.size) for lines in kept]
            if not steps:
                (box / "job.ckpt").unlink(missing_ok=True)
            jobs += 1
        check(box, job, steps, documents, totals)
        totals.update(jobs=jobs)
    assert totals["skipped"] and totals["banned"] and totals["joined"], totals
    return (
        f"{totals['jobs']} steered jobs killed in {len(recipes)} recipes; {totals['slots']} slots in order, "
        f"with {totals['joined']} rows joined, {totals['skipped']} skipped and {totals['banned']} ids banned"
    )


class Job:
    def __init__(self, order, layout, seed):
        self.order, self.layout, self.seed = order, layout, seed
        self.seq_len, self.size, self.ranks, self.batch_size = SAMPLE_LEN, 1, 1, 1
        self.weights, self.bans, self.skips = dict.fromkeys(SOURCES, 1), dict.fromkeys(SOURCES, ()), {}

    def change(self, random, last_line):
        if last_line["ends_update"]:
            self.ranks, self.batch_size = random.randint(1, 3), random.randint(1, 3)
            self.size = self.ranks * self.batch_size * random.randint(1, 2)
            any_length = self.layout == "packed"
            self.seq_len = random.randint(1, 30) if any_length else SAMPLE_LEN * random.randint(1, 3)
        else:
            self.ranks, self.batch_size = self.batch_size, self.ranks
        name = random.choice(SOURCES)
        self.weights[name] = random.randint(1, 5)
        self.bans[name] = random.sample(range(8), random.randint(0, 3))
        self.skips[last_line["update"] + random.randint(1, 3)] = random.randint(1, 2)

    def config(self, names, steered=True):
        lines = [f"seed = {self.seed}", f'order = "{self.order}"', f'layout = "{self.layout}"']
        lines += ['dtype = "u32"']
        lines += [f"sample_len = {SAMPLE_LEN}", f"eos_id = {EOS}", "partitions = 3", "run_length = 2"]
        lines += ["block_size = 7", "window_blocks = 3"] + [f"row_len = {ROW_LEN}"] * (self.layout == "rows")
        lines += [f"seq_len = {self.seq_len}", f"global_batch_size = {self.size}"] * steered
        for name in names:
            lines += ["[[source]]", f'name = "{name}"', f'path = "{name}"', f"weight = {self.weights[name]}"]
            lines += [f"exclude_documents = {list(self.bans[name])}"] * steered
        for at_update, updates in self.skips.items() if steered else ():
            lines += ["[[skip]]", f"{at_update = }", f"{updates = }"]
        return "\n".join(lines)


def alone(box, job, name, samples):
    """The first ids of a source, in a run that has no other and is never changed."""
    (box / "alone.toml").write_text(job.config([name], steered=False))
    line = json.loads(box.text(f"dump alone.toml --steps 1 --seq-len {SAMPLE_LEN} --batch-size {samples}"))
    return [token for ids in line["ids"] for token in ids]


def check(box, job, steps, documents, totals):
    """For each step, `steps` has the lines of all ranks, the bans and the global batch size."""
    saved = {source["name"]: source["position"] for source in box.json("inspect job.ckpt")["sources"]}
    expected = {name: alone(box, job, name, saved[name] + 1) for name in SOURCES}
    # A dump does not say which sources the skipped rows came from, so every possibility is followed.
    possible = {name: {0} for name in SOURCES}
    position, slots, begins_update = 0, 0, True
    for number, (lines, bans, size) in enumerate(steps):
        first, delivered = lines[0], [row for line in lines for row in rows(line)]
        skipped, seq_len = size * job.skips.get(first["update"], 0) * begins_update, len(first["ids"][0])
        assert (first["step"], first["position"]) == (number, position + skipped), "a skip went wrong"
        for name in SOURCES:
            possible[name] = {at + count * seq_len for at in possible[name] for count in range(skipped + 1)}
        for name, ids, _ in delivered:
            window = {at: expected[name][at : at + seq_len] for at in possible[name]}
            matching = [at for at in window if is_same(ids, window[at], documents[name], bans[name])]
            assert matching, f"{job.order}, {job.layout}: step {number} repeats or loses slots of {name}"
            possible[name] = {at + seq_len for at in matching}
            totals.update(banned=ids.count(PAD) - window[matching[0]].count(PAD), joined=seq_len > SAMPLE_LEN)
        position, begins_update = first["position"] + len(delivered), first["ends_update"]
        slots += (skipped + len(delivered)) * seq_len
        totals.update(skipped=skipped, slots=len(delivered) * seq_len)
    ends = [[at for at in possible[name] if at // SAMPLE_LEN == saved[name]] for name in SOURCES]
    assert slots in map(sum, product(*ends)), "the sources gave more or fewer slots than the run took"


def is_same(ids, stored, document_of, banned):
    def may_be(token):
        # An end token does not tell which document it belongs to.
        if token == EOS:
            return (EOS, PAD) if banned else (EOS,)
        return (PAD,) if document_of.get(token) in banned else (token,)

    pairs = zip(ids, stored, strict=False)
    return len(ids) == len(stored) and all(delivered in may_be(token) for delivered, token in pairs)
