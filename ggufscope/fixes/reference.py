"""`--from`: the edits that make a model agree with its checkpoint, or with another GGUF."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, suppress

from gguf import GGUFValueType, Keys

from ggufscope.compare.checkpoint.files import open_either
from ggufscope.compare.diff import diff
from ggufscope.compare.metadata.items import DiffItem
from ggufscope.compare.metadata.keys import KeyDiff
from ggufscope.compare.results import DiffResult, tensor_verdict
from ggufscope.compare.sources import upstream_of
from ggufscope.errors import UsageError
from ggufscope.formats.header import plain
from ggufscope.model.edits import ORIGIN_PREFIXES, Edit, is_copied
from ggufscope.model.model import Kind, Model
from ggufscope.progress import Progress, no_progress
from ggufscope.render.escape import shell_command
from ggufscope.sources.names import display_name, may_be_on_hub
from ggufscope.text import listing, plural

_ALL_SHARDS = "Put all the shards in one folder."


class Reference:
    def __init__(self, name: str, closing: ExitStack) -> None:
        self.name = display_name(name)
        self._other = other = open_either(name, closing)
        self._repo = None if isinstance(other, Model) else _repo_url(name)
        if isinstance(other, Model) and other.partial:
            raise UsageError("--from lacks some shards", source=self.name, remedy=_ALL_SHARDS)

    def suits(self, model: Model) -> bool:
        """Whether it is a reference for this kind of file, as it is not for a release's imatrix."""
        if isinstance(self._other, Model):
            return model.kind.reported is self._other.kind.reported
        is_lora = "adapter_config.json" in self._other.filenames
        return model.kind.reported is Kind.MODEL or (is_lora and model.kind is Kind.ADAPTER)

    def compare(self, model: Model, progress: Progress | None = None) -> list[DiffItem]:
        """Return what does not match in the metadata, each with its edits if it has any.

        With `progress` the values are read too, and other weights raise UsageError.
        """
        if model.partial:
            cause = "some shards are missing, so its weights cannot be compared with --from"
            raise UsageError(cause, source=model.source.name, remedy=_ALL_SHARDS)
        found = diff(
            model,
            self._other,
            values=progress is not None,
            render=False,
            as_source=True,
            progress=progress or no_progress,
        )
        if progress is not None:
            self._require_same_weights(found)
        unread = progress is None
        items = [
            item
            for item in found.items
            if not item.ok and item.kind != "key" and not (unread and item.kind == "tensor")
        ]
        return [*items, *(item for key in found.keys for item in self._copied(key, model))]

    def source_edits(self, model: Model) -> list[Edit]:
        """Record a Hub checkpoint as the source of a model that names none."""
        with suppress(UsageError):
            if not upstream_of(model).base_model:
                return []
        key = Keys.General.SOURCE_REPO_URL
        is_wanted = self._repo and key not in model.fields
        return [Edit.set(key, GGUFValueType.STRING, self._repo or "")] if is_wanted else []

    def _copied(self, found: KeyDiff, model: Model) -> Iterator[DiffItem]:
        assert isinstance(self._other, Model)
        key, theirs = found.key, found.b
        if not any(is_copied(key, each.architecture) for each in (model, self._other)):
            return
        item = DiffItem("key", key, "differs", f"it is not as in {self.name}")
        if theirs is None:
            if not key.startswith(ORIGIN_PREFIXES):
                yield item.fixed_by(Edit.remove(key))
        elif GGUFValueType.ARRAY in theirs.types[1:]:
            yield item
        else:
            yield item.fixed_by(Edit.set(key, theirs.types[-1], plain(theirs.value)))

    def _require_same_weights(self, found: DiffResult) -> None:
        """Refuse unless no tensor differs, and most of the weights are shown to match."""
        sizes = dict.fromkeys(("matches", "differs", "not-verified"), 0)
        for each in found.tensors.values():
            sizes[tensor_verdict(each)] += math.prod(each.a.dims) if each.a else 0
        if differing := [n for n, t in found.tensors.items() if tensor_verdict(t) == "differs"]:
            count = f"{len(differing):,} of {plural(len(found.tensors), 'tensor')}"
            cause = (
                f"its weights are not those of {self.name}: {count} differ "
                f"({listing(differing, 2)}), and new metadata would only hide that"
            )
        elif sizes["matches"] <= sizes["not-verified"]:
            cause = f"its weights could not be shown to be those of {self.name}"
        else:
            return
        shown = shell_command(["ggufscope", "diff", found.a, self.name])
        remedy = f"Convert again, or use --set and --set-file. `{shown}` has the details."
        raise UsageError(cause, source=found.a, remedy=remedy)


def _repo_url(name: str) -> str | None:
    """Return the address of a model's repo on the Hub, if the name is one."""
    if not may_be_on_hub(name):
        return None
    from ggufscope.sources.hub_names import parse_hub_name

    place = parse_hub_name(name)
    is_repo = place and place.kind == "model" and not place.path
    return f"https://huggingface.co/{place.repo}" if place and is_repo else None
