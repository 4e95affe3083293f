"""The run directory: what each stage was given, whether it finished, and where its output lies."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import polars as pl
import tomli_w
from filelock import FileLock, Timeout
from pydantic import ValidationError

from unsay import settings as settings_file
from unsay.core import plugins
from unsay.core.errors import InputError, UnsayError
from unsay.core.files import (
    PARTIAL,
    file_hash,
    read_json,
    read_lines,
    remove,
    write_json,
    write_lines,
    write_text,
)
from unsay.core.progress import warn
from unsay.core.queries import Query
from unsay.settings import Settings, depends_on, describe, read_settings
from unsay.settings.inputs import FORMER_ENCODER
from unsay.settings.runtime import HARDWARE
from unsay.settings.training import FORMER_METHOD
from unsay.store.record import InputRef, RunRecord, StageState
from unsay.store.tables import REPLY_SCHEMA, read_parts

FORMAT = 2
"""Format 1 has no decoys and no list of its evidence, and is judged by `unsay.legacy`."""
_FORMER_DEFAULTS = {"encoder": FORMER_ENCODER, "method": FORMER_METHOD}
_LOCK = ".lock"


def refuse_unused(settings: Mapping[str, Any], *stages: str, also: Sequence[str] = ()) -> None:
    """A setting that these stages would ignore is an error."""
    used = {"device", *HARDWARE, *also, *(name for stage in stages for name in depends_on(stage))}
    for name in settings:
        if name in Settings.model_fields and name not in used:
            raise InputError(f"the setting {name} has no effect on this command")


class Run:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.private = path / "private"
        self.record = RunRecord(format=FORMAT, inputs={}, stages={}, notes=[])
        self.settings = Settings()
        self._inherited: set[str] = set()
        if (path / "run.json").exists():
            self.record = _read_record(path)
        if (path / "settings.toml").exists():
            self.settings = Settings.checked(read_settings(path / "settings.toml"))

    @classmethod
    def existing(cls, path: Path) -> Self:
        _require_run(path)
        return cls(path)

    @classmethod
    @contextmanager
    def locked(cls, path: Path, *, create: bool) -> Iterator[Self]:
        """The run, held against other processes."""
        if create and not (path / "run.json").exists():
            _claim(path)
        with holding_lock(path, create=create):
            yield cls(path)

    def configure(self, settings: Settings, **inputs: InputRef) -> None:
        """Adopt settings and inputs, unless finished work rests on others."""
        if self.record.purged and inputs:
            raise InputError(f"{self.path} holds a purged run; choose another --out")
        for name, former in _FORMER_DEFAULTS.items():
            if getattr(self.settings, name) == former and name not in settings.model_fields_set:
                settings = settings.model_copy(update={name: former})
        self.require_fixed(settings)
        for kind, given in inputs.items():
            earlier = self.record.inputs.get(kind)
            if self.record.stages and earlier and earlier.hash != given.hash:
                raise self._conflict(f"a different {kind} input ({earlier.name})")
        self.record.inputs.update(inputs)
        self.settings = settings
        self.save()
        kept = settings.model_dump(exclude_none=True, exclude=set(HARDWARE))
        values = {"format": settings_file.FORMAT, **kept}
        write_text(self.path / "settings.toml", tomli_w.dumps(values))

    def require_fixed(self, settings: Settings) -> None:
        """Refuse settings other than those that a stage was begun with."""
        for stage, state in self.record.stages.items():
            # A stage from before a setting existed was made with what is now its default.
            defaults = {name: Settings.model_fields[name].default for name in depends_on(stage)}
            for name, value in (defaults | (state.settings or {})).items():
                if getattr(settings, name) != value:
                    raise self._conflict(f"{name} = {value!r} (stage {stage})")

    def revised(self, settings: Mapping[str, Any]) -> Settings:
        """This run's settings, with some replaced."""
        self._inherited = set(Settings.model_fields) - set(settings)
        # Leave to send facts away is given for one command: the directory may be someone else's.
        return self.settings.revised({"allow_remote": False} | dict(settings))

    def require_trusted(self, setting: str) -> None:
        """Code that only the directory names is never run: the directory may be someone else's."""
        value = getattr(self.settings, setting)
        if value and plugins.is_code(value) and setting in self._inherited:
            raise InputError(
                f"{self.path} names your own code, {value}; to run it, give --{setting} again"
            )

    def _conflict(self, difference: str) -> InputError:
        return InputError(
            f"{self.path} holds a run made with {difference}; results are never overwritten, "
            "so choose another --out"
        )

    def done(self, stage: str) -> bool:
        return stage in self.record.stages and self.record.stages[stage].done

    def require(self, stage: str, command: str) -> None:
        if not self.done(stage):
            raise InputError(f"{self.path} is not ready for this; run `{command}` first")

    def result(self, stage: str) -> dict[str, Any]:
        state = self.record.stages.get(stage)
        return dict(state.result or {}) if state else {}

    @property
    def sources(self) -> list[str]:
        """Every language with forget supervision: those selected, and those that repair added."""
        selected = self.result("select").get("sources", [])
        return [*selected, *self.result("unlearn").get("repaired_in", [])]

    @contextmanager
    def stage(self, name: str) -> Iterator[dict[str, Any]]:
        """Mark a stage as begun, and as done if the block ends well. Yields its result to fill."""
        fixed = {key: getattr(self.settings, key) for key in depends_on(name)}
        state = self.record.stages.setdefault(name, StageState(settings=fixed, done=False))
        state.versions = {name: version(name) for name in ("unsay", "torch", "transformers")}
        self.save()
        started, result = time.monotonic(), dict[str, Any]()
        try:
            yield result
        except InputError:
            # Nothing rests on input that was refused, so the corrected command may use this folder.
            if not self.measurements(name).exists():
                del self.record.stages[name]
                self.save()
            raise
        state.done, state.result = True, result
        state.seconds = round(time.monotonic() - started, 1)
        state.finished = datetime.now(UTC).date().isoformat()
        self.save()

    @property
    def is_legacy(self) -> bool:
        return self.record.format == 1

    @property
    def is_erasure(self) -> bool:
        """Whether its request was built from a person's records, and not given as a table."""
        return "erasure" in self.result("prepare")

    def _key(self, path: Path) -> str:
        if path.is_relative_to(self.private):
            return f"private/{path.relative_to(self.private).as_posix()}"
        return path.relative_to(self.path).as_posix()

    def plan(self, paths: Iterable[Path]) -> None:
        """Note files that are about to be measured, so that a verdict misses any that are not."""
        self.record.evidence |= dict.fromkeys(map(self._key, paths))
        self.save()

    def register(self, path: Path) -> None:
        self.record.evidence[self._key(path)] = file_hash(path)
        self.save()

    def is_intact(self, path: Path) -> bool:
        return path.is_file() and self.record.evidence.get(self._key(path)) == file_hash(path)

    def _keys_under(self, path: Path) -> list[str]:
        top = self._key(path)
        return [key for key in self.record.evidence if key == top or key.startswith(f"{top}/")]

    def gaps(self, *folders: str) -> list[str]:
        """The planned files under these folders that are missing, changed or incomplete."""
        keys = (key for folder in folders for key in self._keys_under(self.path / folder))
        return [key for key in keys if not self.is_intact(self.path / key)]

    def discard(self, path: Path) -> None:
        """Delete evidence that is to be measured otherwise, and its place in the plan."""
        remove(path)
        for key in self._keys_under(path):
            del self.record.evidence[key]
        self.save()

    def note(self, *messages: str) -> None:
        """Say something now, and keep it for the report."""
        for message in messages:
            if message not in self.record.notes:
                self.record.notes.append(message)
                warn(message)

    def save(self) -> None:
        write_json(self.path / "run.json", self.record.to_json())

    def measurements(self, stage: str) -> Path:
        return self.path / "measurements" / stage

    def replies(self, stage: str) -> pl.DataFrame:
        """What the model wrote in the stage `before` or `after`. Empty once purged."""
        return read_parts(self.private / "replies" / stage, schema=REPLY_SCHEMA)

    @property
    def tested_model(self) -> InputRef:
        """The model that the run is about: one that it was given, or else the one it made."""
        weights = self.result("after").get("weights") or self.result("unlearn").get("weights")
        made = InputRef(name=str(self.path / "model"), hash=weights or "")
        return self.record.inputs.get("evaluated", made)

    def write_queries(self, queries: list[Query]) -> None:
        self.private.mkdir(mode=0o700, exist_ok=True)
        write_lines(self.private / "queries.jsonl", map(asdict, queries))
        self.register(self.private / "queries.jsonl")

    def read_queries(self) -> list[Query]:
        if self.record.purged:
            raise InputError(f"{self.path} was purged, and this needs the text that it held")
        self.require_queries_intact()
        return [
            Query(**{**row, "aliases": tuple(row["aliases"]), "options": tuple(row["options"])})
            for row in read_lines(self.private / "queries.jsonl")
        ]

    def require_queries_intact(self) -> None:
        path = self.private / "queries.jsonl"
        if self._keys_under(path) and path.exists() and not self.is_intact(path):
            raise InputError(
                f"{path} has changed since it was prepared; put changes in the facts table, and "
                "choose another --out"
            )


def _require_run(path: Path) -> None:
    if not (path / "run.json").is_file():
        raise InputError(f"{path} is not a run directory: it has no run.json")


@contextmanager
def holding_lock(path: Path, *, create: bool = False) -> Iterator[None]:
    if not create:
        _require_run(path)
    lock = FileLock(path / _LOCK)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise UnsayError(f"{path} is in use by another unsay process") from None
    try:
        yield
    finally:
        lock.release()


def _read_record(path: Path) -> RunRecord:
    values = read_json(path / "run.json")
    if (stored := values.get("format") if isinstance(values, dict) else None) not in (1, FORMAT):
        raise InputError(f"{path} has format {stored}; this release reads up to {FORMAT}")
    try:
        return RunRecord.model_validate(values)
    except ValidationError as error:
        raise UnsayError(f"{path / 'run.json'} is damaged: {describe(error)}") from None


def _claim(path: Path) -> None:
    if path.is_file():
        raise InputError(f"--out {path} is a file, not a directory")
    if path.is_dir() and any(p.name not in (_LOCK, "run.json" + PARTIAL) for p in path.iterdir()):
        raise InputError(f"--out {path} holds other files; give a new or empty directory")
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UnsayError(f"could not create {path}: {error.strerror}") from error
