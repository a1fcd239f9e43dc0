"""One loader's process, and the measurements that are made of it."""

import json
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median
from tempfile import mkdtemp
from typing import Any, TypeAlias
from zlib import crc32

import install
import numpy as np
import peers
from corpus import Corpus
from workload import ROWS, SEED, Job, Settings

RATES = ("rate", "read_rate")
TRIAL_SECONDS = 0.15
DEEP_STEP = 8000
"""Where the timed resume starts."""
STOP_STEP = 37
"""Where the run is cut for the comparisons. No count of workers divides it."""
TAIL_STEPS = 4
"""The end of the epoch is not compared, since a loader may drop what its workers cannot share evenly."""


Timer: TypeAlias = Callable[[Settings, float], dict[str, float]]
"""Runs a loader with some settings for some seconds, and gives its figures."""


class JobError(Exception):
    """A loader raised an exception."""


@dataclass
class Figures:
    """What is known of a loader."""

    name: str
    about: dict[str, Any]
    best: dict[str, Settings] = field(default_factory=dict)
    """The fastest settings for each of `RATES`."""
    rounds: list[dict[str, float]] = field(default_factory=list)
    exact: dict[str, str] = field(default_factory=dict)

    def values(self, figure: str) -> list[float]:
        return [figures[figure] for figures in self.rounds]

    def median(self, figure: str) -> float:
        return median(self.values(figure))

    def tune(self, time: Timer) -> list[tuple[Settings, dict[str, float]]]:
        """Tries all its settings briefly and the near-best twice more, and keeps each rate's fastest."""
        trials = [
            (settings, [time(settings, TRIAL_SECONDS)]) for settings in self.about["settings"]
        ]
        top = {rate: max(runs[0][rate] for _, runs in trials) for rate in RATES}
        close = [
            (settings, runs) for settings, runs in trials if any(runs[0][r] > 0.65 * top[r] for r in RATES)
        ]
        for settings, runs in close * 2 if len(close) > 1 else ():
            runs.append(time(settings, TRIAL_SECONDS))
        medians = [
            (settings, {r: median(run[r] for run in runs) for r in RATES}) for settings, runs in trials
        ]
        self.best = {rate: max(medians, key=lambda pair: pair[1][rate])[0] for rate in RATES}
        return medians

    def measure(self, time: Timer, seconds: float) -> dict[str, float]:
        """Adds a round, with each rate at its fastest settings, and returns it."""
        figures = time(self.best["rate"], seconds)
        if self.best["read_rate"] != self.best["rate"]:
            figures["read_rate"] = time(self.best["read_rate"], seconds)["read_rate"]
        self.rounds.append(figures)
        return figures


def verdict(resumed: np.ndarray, expected: np.ndarray) -> str:
    """Compares offsets, `[steps, ROWS]`. The order within a global batch does not change its gradient."""
    if np.array_equal(np.sort(resumed), np.sort(expected[: len(resumed)])):
        return "yes"
    return "reordered" if len(np.intersect1d(resumed, expected)) == resumed.size else "no"


class Contender:
    def __init__(self, name: str, large: Corpus, small: Corpus, scratch: Path) -> None:
        self.name, self.large, self.small, self.scratch = name, large, small, scratch
        self.log = large.folder.parent / f"{name}.log"
        command = [peers.python_with(*install.ADAPTERS[name]), Path(__file__).with_name("worker.py"), name]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env=install.environment(name),
            )

    def reply(self) -> Any:
        line = self.process.stdout.readline()
        if not line:
            raise RuntimeError(f"{self.name} has ended; see {self.log}")
        return json.loads(line)

    def run(self, *jobs: Job) -> list[dict[str, float]]:
        print(json.dumps([asdict(job) for job in jobs]), file=self.process.stdin, flush=True)
        results = self.reply()
        for result in results:
            if "error" in result:
                raise JobError(f"{self.name}: {result['error']}")
        return results

    def job(self, kind: str, corpus: Corpus, settings: Settings, **fields: Any) -> Job:
        return Job(kind, str(corpus.path), str(self.folder(corpus)), settings, **fields)

    def folder(self, corpus: Corpus) -> Path:
        versions = "-".join(self.figures.about["versions"].values())
        return corpus.folder / f"{self.name}-{versions}"

    def new_file(self) -> str:
        return f"{mkdtemp(dir=self.scratch)}/file"

    def take(
        self, corpus: Corpus, settings: Settings, ranks: int = 1, **fields: Any
    ) -> tuple[np.ndarray, float]:
        """The checked offsets of the global batches that it gives, and the time to the first."""
        fields |= {"world_size": ranks, "rendezvous": self.new_file()}
        jobs = [
            self.job("take", corpus, settings, rank=r, out=self.new_file(), **fields) for r in range(ranks)
        ]
        seconds = self.run(*jobs)[0]["first_seconds"]
        offsets = np.hstack([corpus.locate(job.out, job.rows) for job in jobs])
        if offsets.shape != (jobs[0].steps - jobs[0].keep_from, ROWS):
            raise ValueError(f"{self.name} gave {len(offsets)} batches")
        return offsets, seconds

    def prepare(self) -> None:
        """Waits for its imports, and writes its format unless that is done."""
        self.figures = Figures(self.name, self.reply())
        for corpus in (self.small, self.large) if self.figures.about["prepares"] else ():
            folder = self.folder(corpus)
            ready = folder.with_name(f"{folder.name}.ready")
            if not (ready.exists() and folder.exists()):
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                self.run(self.job("prepare", corpus, {}))
                ready.touch()

    def warm(self) -> None:
        """Brings its files into the page cache."""
        own = self.folder(self.large).rglob("*") if self.figures.about["prepares"] else [self.large.path]
        for path in filter(Path.is_file, own):
            with path.open("rb") as file:
                while file.read(1 << 20):
                    pass

    def time(self, settings: Settings, seconds: float) -> dict[str, float]:
        return self.run(self.job("time", self.large, settings, seconds=seconds))[0]

    def check(self) -> None:
        """Fails unless the settings that are timed give real windows, shuffled, and new ones each step."""
        for settings in {json.dumps(settings): settings for settings in self.figures.best.values()}.values():
            offsets = self.take(self.large, settings, steps=16)[0].ravel()
            if len(set(offsets)) < 0.99 * len(offsets) or not 0.3 < np.mean(np.diff(offsets) > 0) < 0.7:
                raise ValueError(f"{self.name} repeats samples, or does not shuffle them")

    def go_deep(self) -> None:
        """Runs to `DEEP_STEP`, for the state there and the batch after. A peer's are kept for later runs."""
        settings = self.figures.best["rate"]
        folder = self.scratch if self.name.startswith("tokenfeed") else self.large.folder
        source = (Path(__file__).parent / "adapters" / f"{self.name}.py").read_text()
        name = (
            f"{self.folder(self.large).name}-{crc32(repr((source, settings, SEED, DEEP_STEP)).encode()):08x}"
        )
        self.deep_state, after = str(folder / f"{name}.state"), folder / f"{name}.npy"
        if not after.exists():
            fields = {"steps": DEEP_STEP + 1, "keep_from": DEEP_STEP, "save_at": DEEP_STEP}
            np.save(after, self.take(self.large, settings, state=self.deep_state, **fields)[0])
        self.deep_batch = np.load(after)

    def compare_resumes(self) -> None:
        """Cuts an epoch on one rank with two workers, and compares the rest of it after each resume."""
        settings = self.figures.best["rate"] | self.figures.about["elastic"] | {"workers": 2}
        state, steps = self.new_file(), self.small.steps
        whole, _ = self.take(self.small, settings, steps=steps, save_at=STOP_STEP, state=state)
        steps -= STOP_STEP + TAIL_STEPS
        for change, workers, ranks in [("same", 2, 1), ("workers", 3, 1), ("ranks", 2, 2)]:
            changed = settings | {"workers": workers}
            try:
                rest, _ = self.take(self.small, changed, ranks, steps=steps, resume=state)
                self.figures.exact[change] = verdict(rest, whole[STOP_STEP:])
            except JobError as error:
                print(f"{self.name}, resumed with {change}: {str(error).strip().splitlines()[-1]}")
                self.figures.exact[change] = "error"

    def round(self, seconds: float) -> None:
        figures = self.figures.measure(self.time, seconds)
        if self.figures.about["resumes"]:
            batch, figures["resume_seconds"] = self.take(
                self.large, self.figures.best["rate"], steps=1, resume=self.deep_state
            )
            if verdict(batch, self.deep_batch) != "yes":
                self.figures.exact["same"] = "no"

    def close(self) -> None:
        self.process.communicate()
