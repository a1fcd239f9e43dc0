"""One module for each loader. It has:

- `TITLE`, `HOW` (a sentence on how it is used), and the `PACKAGES` whose versions are reported;
- `SETTINGS`, the ones to try;
- `Loader(job, state)`, whose `batches` is an endless iterator of ids and targets;
- `RESUMES`. If so, its `Loader` has `state()`, and its settings have `workers`;
- `ELASTIC`, if it needs certain settings to resume on other workers or ranks;
- `prepare(job)`, if it has a format of its own;
- `PackedLoader(job)`, if it can pack whole documents into rows. Its `batches` are ids, labels and
  position ids. `PACKED` then holds the `how` and the `settings` of that recipe.
"""
