"""The original's GGUF file, with the trained tensors replaced and all else kept byte for byte."""

from collections import Counter
from pathlib import Path
from typing import Any

import gguf
from torch import Tensor

from unsay.core import progress
from unsay.core.errors import InputError, first_line
from unsay.core.files import replacing
from unsay.shipping import gguf_tensors as tensors
from unsay.shipping.update import Update

_EMBEDDINGS, _HEAD = "token_embd.weight", "output.weight"


class GgufFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            # Changes to the header stay in memory.
            self._reader = gguf.GGUFReader(path, "c")
        except (OSError, ValueError, LookupError) as error:
            raise InputError(f"--like {path} is no GGUF file: {first_line(error)}") from error
        if self._field("split.count", 1) > 1:
            raise InputError(
                f"--like {path} is one of several parts; `llama-gguf-split` merges them"
            )
        if self._reader.byte_order != "I":
            raise InputError(f"--like {path} was made for a machine of the other byte order")
        architecture = self._field("general.architecture", "")
        known = {name: key for key, name in gguf.MODEL_ARCH_NAMES.items()}
        if architecture not in known:
            raise InputError(f"--like {path}: the gguf package knows no model {architecture!r}")
        blocks = self._field(f"{architecture}.block_count", 0)
        self._names = gguf.get_tensor_name_map(known[architecture], blocks)
        self._calibrated = "quantize.imatrix.file" in self._reader.fields

    def _field(self, key: str, default: Any) -> Any:
        return field.contents() if (field := self._reader.get_field(key)) else default

    def write_updated(self, update: Update, out: Path) -> dict[str, Any]:
        """Check that this file is the update's original, and write the updated one to `out`.

        Returns:
            How many `tensors` were replaced, by the type that they are written in, and `notes`.
        """
        if update.original.masked:
            raise InputError("llama.cpp cannot fill masks; export a masked model as an adapter")
        sources, replaced, unchecked = self._sources(update), {}, 0
        with progress.task("Converting the trained tensors", len(self._reader.tensors)) as advance:
            for tensor in self._reader.tensors:
                name = sources.get(tensor.name, "")
                layouts = self._layouts(tensor, update, name) if name else []
                unchecked += not layouts
                if name in update.trained:
                    values = self._laid_out(update.trained[name], layouts, tensor.name)
                    kind = tensors.writable_type(tensor.tensor_type)
                    replaced[tensor.name] = kind, tensors.quantized(values, kind)
                advance(1)
        self._write(replaced, out)
        counts = Counter(kind.name for kind, _ in replaced.values())
        return {"tensors": dict(counts), "notes": self._notes(replaced, unchecked)}

    def _sources(self, update: Update) -> dict[str, str]:
        """For each tensor that has one, the name of its weight."""
        sources, present = {}, {tensor.name for tensor in self._reader.tensors}
        for name in update.original.parameters():
            # The map knows some weights only without the name of the model's trunk.
            forms = (name, name.partition(".")[2])
            mapped = (self._names.get_name(form, (".weight", ".bias")) for form in forms)
            if stored := next((form for form in mapped if form in present), None):
                sources[stored] = name
        if _EMBEDDINGS in sources and _HEAD in present:  # A tied head, stored a second time.
            sources.setdefault(_HEAD, sources[_EMBEDDINGS])
        for name in sorted(update.trained.keys() - sources.values()):
            raise InputError(
                f"--like {self.path} has no tensor for the trained weight {name}; give the "
                "original's file, or convert the run's model with llama.cpp's own script"
            )
        return sources

    def _is_reproducible(self, kind: gguf.GGMLQuantizationType) -> bool:
        """An importance matrix steers the rounding of all types below eight bits."""
        return tensors.can_quantize(kind) and not (self._calibrated and tensors.bits(kind) < 8)

    def _layouts(
        self, tensor: gguf.ReaderTensor, update: Update, name: str
    ) -> list[tensors.Layout]:
        """Those that turn the original's weight into the file's tensor."""
        weight = update.original.parameters()[name]
        stored = tensors.StoredRows(tensor, reproducible=self._is_reproducible(tensor.tensor_type))
        candidates = tensors.layouts(tensor, weight, update.original.config)
        alike = [layout for layout in candidates if stored.resembles(layout(weight))]
        matching = [layout for layout in alike if stored.is_made_from(layout(weight))]
        if alike and not matching:
            raise InputError(
                f"--like {self.path} was not made straight from the original, {update.base}: "
                f"its {tensor.name} has other values"
            )
        return matching

    def _laid_out(self, weight: Tensor, layouts: list[tensors.Layout], name: str) -> Tensor:
        results = [layout(weight) for layout in layouts]
        if not results or not all(results[0].equal(other) for other in results[1:]):
            raise InputError(
                f"--like {self.path}: cannot tell how its {name} follows from the original's. If "
                "this is the original's file, convert the run's model with llama.cpp's own script"
            )
        return results[0]

    def _write(self, replaced: dict[str, Any], out: Path) -> None:
        reader, contents, offset = self._reader, [], 0
        for tensor in reader.tensors:
            kind, data = replaced.get(tensor.name, (tensor.tensor_type, tensor.data))
            *_, stored_kind, stored_offset = tensor.field.parts
            stored_kind[0], stored_offset[0] = kind, offset
            contents.append((data, padding := -data.nbytes % int(reader.alignment)))
            offset += data.nbytes + padding
        with replacing(out) as aside, aside.open("wb") as file:
            file.write(reader.data[: reader.data_offset].data)
            for data, padding in contents:
                file.write(data.tobytes() + bytes(padding))

    def _notes(self, replaced: dict[str, Any], unchecked: int) -> list[str]:
        kinds = {tensor.name: tensor.tensor_type for tensor in self._reader.tensors}
        changes = Counter((kinds[name], kind) for name, (kind, _) in replaced.items())
        notes = [
            f"The gguf package cannot write {old.name}, so {count} trained tensors are in "
            f"{new.name}, which is finer and larger."
            for (old, new), count in changes.items()
            if old != new
        ]
        if rough := sorted({k.name for k in kinds.values() if not self._is_reproducible(k)}):
            notes.append(
                f"Tensors in {', '.join(rough)} match the original's only as closely as their "
                "rounding shows, which a fine-tuned copy of it might too."
            )
        if unchecked:
            notes.append(
                f"{unchecked} untrained tensors could not be compared with the original's, and "
                "were kept as they are."
            )
        return notes
