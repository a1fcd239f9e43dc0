"""The packed, masked recipe, for the loaders that have one."""

import json

from contender import RATES, Contender, Figures
from documents import Documents
from workload import Job, Settings

CHECKED_STEPS = 64


class PackedRecipe:
    """Runs in a contender's process. Its rates leave out padding, so that a loose packing gains nothing."""

    def __init__(self, contender: Contender, documents: Documents) -> None:
        self.contender, self.documents = contender, documents
        about = contender.figures.about
        self.figures = Figures(contender.name, about | about["packed"])
        self.paddings: dict[str, float] = {}

    def run(self, kind: str, settings: Settings, **fields: object) -> dict[str, float]:
        cache = self.contender.scratch / "packed"
        job = Job(kind, str(self.documents.files.tokens), str(cache), settings, packed=True, **fields)
        return self.contender.run(job)[0]

    def padding(self, settings: Settings) -> float:
        """Checks the first batches with these settings, once."""
        key = json.dumps(settings)
        if key not in self.paddings:
            out = self.contender.new_file()
            self.run("take", settings, steps=CHECKED_STEPS, out=out)
            self.paddings[key] = self.documents.padding(out)
        return self.paddings[key]

    def time(self, settings: Settings, seconds: float) -> dict[str, float]:
        padding, figures = self.padding(settings), self.run("time", settings, seconds=seconds)
        return {rate: figures[rate] * (1 - padding) for rate in RATES} | {"padding": padding}
