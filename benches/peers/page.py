"""The figures as docs/comparison.md."""

import os
import platform
import re
from collections.abc import Iterable
from pathlib import Path
from string import Template

from contender import DEEP_STEP, RATES, STOP_STEP, TAIL_STEPS, Figures
from documents import DOCUMENTS, MEDIAN_LENGTH
from packed import CHECKED_STEPS
from workload import Settings

BASELINE = "tokenfeed_numpy"
RATIO = "tokenfeed, Python ÷ this"
SPEEDS = ["", "M tokens/s, delivered", RATIO, "M tokens/s, read", RATIO]


def number(value: float) -> str:
    """Two figures at least, and no exponent."""
    return f"{value:,.{0 if value >= 9.95 else 1 if value >= 0.995 else 2}f}"


def table(head: list[str], align: str, rows: Iterable[list[str]]) -> str:
    rule = [{"l": "---", "r": "--:"}[side] for side in align]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [head, rule, *rows])


def speed(loader: Figures, loaders: list[Figures]) -> list[str]:
    baseline = next((loader for loader in loaders if loader.name == BASELINE), None)
    cells = [loader.about["title"]]
    for rate in RATES:
        low, high = (number(end(loader.values(rate)) / 1e6) for end in (min, max))
        cells.append(f"**{number(loader.median(rate) / 1e6)}** ({low}–{high})")
        cells.append(f"{number(baseline.median(rate) / loader.median(rate))}×" if baseline else "")
    return cells


def start_and_resume(loader: Figures) -> list[str]:
    cells = [loader.about["title"], number(loader.median("first_seconds") * 1e3)]
    memory = number(loader.median("memory") / 2**20)
    if not loader.about["resumes"]:
        return [*cells, "no resume", memory, "–", "–", "–"]
    exact = [loader.exact[change] for change in ("same", "workers", "ranks")]
    return [*cells, number(loader.median("resume_seconds") * 1e3), memory, *exact]


def usage(loader: Figures) -> list[str]:
    def words(settings: Settings) -> str:
        return ", ".join(f"`{key}={value}`" for key, value in settings.items())

    tried = loader.about["settings"]
    best, reading = (words(loader.best[rate]) for rate in RATES)
    return [
        loader.about["title"],
        ", ".join(f"{package} {version}" for package, version in loader.about["versions"].items()),
        loader.about["how"],
        "; ".join(f"`{key}` {', '.join(dict.fromkeys(str(s[key]) for s in tried))}" for key in tried[0]),
        best if best == reading else f"{best}; when read, {reading}",
    ]


def tables(loaders: list[Figures]) -> str:
    starts = [
        "",
        "First batch, ms",
        "Resume, ms",
        "Memory, MiB",
        "Exact resume",
        "…on other workers",
        "…on other ranks",
    ]
    return "\n\n".join(
        [
            table(SPEEDS, "lrrrr", (speed(loader, loaders) for loader in loaders)),
            table(starts, "lrrrlll", map(start_and_resume, loaders)),
        ]
    )


def packed_table(loaders: list[Figures]) -> str:
    rows = ([*speed(loader, loaders), f"{number(100 * loader.median('padding'))}%"] for loader in loaders)
    return table([*SPEEDS, "Padding"], "lrrrrr", rows)


def usage_table(loaders: list[Figures]) -> str:
    return table(["", "Versions", "How", "Tried", "Fastest"], "lllll", map(usage, loaders))


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores = f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}"
    return f"{cores}, {platform.system()} and Python {platform.python_version()}"


def page(loaders: list[Figures], packed: list[Figures], seconds: float) -> str:
    return Template(Path(__file__).with_name("page.md.in").read_text(encoding="utf-8")).substitute(
        tables=tables(loaders),
        usage=usage_table(loaders),
        packed=packed_table(packed),
        packed_usage=usage_table(packed),
        documents=f"{DOCUMENTS:,}",
        median_length=MEDIAN_LENGTH,
        checked_steps=CHECKED_STEPS,
        machine=machine(),
        rounds=len(loaders[0].rounds),
        seconds=seconds,
        deep_step=f"{DEEP_STEP:,}",
        stop_step=STOP_STEP,
        tail_steps=TAIL_STEPS,
    )
