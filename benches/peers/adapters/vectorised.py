from workload import Batches, Job, shuffled, widen, windows

TITLE = "Vectorised NumPy"
HOW = "A permutation, one gather from a strided view of the map for one or more batches, and two `astype`."
PACKAGES = ["numpy"]
RESUMES = False
SETTINGS = [{"batches_per_gather": batches} for batches in (1, 4, 16)]


class Loader:
    def __init__(self, job: Job, state: None) -> None:
        self.batches = batches(job)


def batches(job: Job) -> Batches:
    samples, together = windows(job.tokens), job.settings["batches_per_gather"]
    for numbers in shuffled(len(samples), job, together):
        yield from map(widen, samples[numbers.reshape(together, job.rows)])
