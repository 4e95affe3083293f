"""Measuring a run of format 1 again, under today's rules."""

import shutil

from unsay.core.files import remove, replacing
from unsay.store.run import FORMAT, Run

FOLDER = "format-1"
_MOVED = (
    "measurements", "audit", "earlier", "private/replies", "certificate.json", "certificate.sig",
    "certificate.html",
)  # fmt: skip
_COPIED = (
    "run.json", "settings.toml", "selection.json", "training.jsonl", "request.salt",
    "private/queries.jsonl",
)  # fmt: skip


def upgrade(run: Run) -> None:
    """What was judged before stays whole, and verifiable, as a run in the folder `format-1`."""
    if run.done("after") and not (run.path / FOLDER).exists():
        with replacing(run.path / FOLDER) as aside:
            (aside / "private").mkdir(mode=0o700, parents=True)
            for name in (*_MOVED, *_COPIED):
                if (source := run.path / name).exists():
                    (shutil.copytree if source.is_dir() else shutil.copy2)(source, aside / name)
        run.note(f"This run was measured again, with decoys. Its earlier results are in {FOLDER}/.")
    for name in (*_MOVED, "private/audit", "report.html", "summary.json"):
        remove(run.path / name)
    for stage in run.record.stages.keys() & {"before", "after"}:
        run.record.stages[stage].done = False
    run.record.format, run.record.earlier = FORMAT, []
    if run.done("prepare"):
        run.register(run.private / "queries.jsonl")
    run.save()
