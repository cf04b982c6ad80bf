"""The loader's answers as text, so that tests can hold the records to them without llama.cpp.

Nothing here looks at our own records. The lines of recording.txt are:

    sample   its name, and a digest of its definition
    model    a verdict from each build, and the keys and tensors as laid out
    facts    the cache and RoPE under one of the settings in facts.py
    mutant   a verdict from each build, and what differs from the model

A verdict is + (runs), - (fails) or . (not asked), with the current build's first. Tensors that
differ only in their block share an entry, and `weight` is left off: `blk.0,1,2.attn_q.`.
"""

import hashlib
import json
import re
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path

import numpy as np

from tests.loader import facts
from tests.loader.builds import CURRENT, OLDER, builds, knowing
from tests.loader.files import ModelFile
from tests.loader.layout import file_keys, full_key, lay_out_to_run, short_key, verdict
from tests.loader.mutants import Mutant, changes, mutants
from tests.loader.sample import all_samples

PATH = Path(__file__).with_name("recording.txt")
SEED, MUTANTS_EACH = 1, 8
_BUILDS = CURRENT, OLDER
_VERDICTS = {"+": True, "-": False}
_HEADING = "# Made by `python -m tests.loader record`. recording.py describes the lines."


@dataclass
class Recorded:
    """One sample's part of the recording."""

    digest: str
    text: str = ""
    model: ModelFile = None
    runs: dict = None  # by build
    facts: dict = field(default_factory=dict)  # by setting
    mutants: list = field(default_factory=list)  # (mutant, runs)


def _json(value):
    def typed(array):
        return {str(array.dtype): array.tolist()}

    def marked(item):  # json would write a float64 as a plain float
        if isinstance(item, dict):
            return {name: marked(inner) for name, inner in item.items()}
        return typed(item) if isinstance(item, np.ndarray | np.generic) else item

    return json.dumps(marked(value), separators=(",", ":"))


def _value(stored):
    if not isinstance(stored, dict):
        return stored
    ((dtype, plain),) = stored.items()
    return np.array(plain, dtype)[()]


def digest(sample):
    return hashlib.sha1(_json(asdict(sample)).encode()).hexdigest()[:8]


def _fold(by_tensor):
    groups = defaultdict(list)
    for name, value in by_tensor.items():
        stack, block, role = re.fullmatch(r"(?:(.*?\.)(\d+)(?=\.))?(.*)", name).groups("")
        groups[stack, re.sub(r"\.weight$", ".", role), value].append(block)
    return {
        f"{stack}{','.join(blocks)}{role}": value for (stack, role, value), blocks in groups.items()
    }


def _unfold(folded):
    found = {}
    for names, value in folded.items():
        stack, blocks, role = re.fullmatch(r"(?:(.*?\.)([\d,]+)(?=\.))?(.*)", names).groups("")
        for block in blocks.split(","):
            name = stack + block + role + "weight" * role.endswith(".")
            found[name] = tuple(value) if isinstance(value, list) else value
    return found


def _bare(architecture):
    return ModelFile(file_keys(architecture, {}))


def _pack(base, model):
    keys = {short_key(n, base.architecture): v for n, v in changes(base.keys, model.keys).items()}
    tensors, types = changes(base.tensors, model.tensors), changes(base.types, model.types)
    parts = {"keys": keys, "dims": _fold(tensors), "types": _fold(types)}
    return {name: part for name, part in parts.items() if part}


def _unpack(base, parts):
    def merged(old, new):
        return {name: value for name, value in (old | new).items() if value is not None}

    keys = {full_key(n, base.architecture): _value(v) for n, v in parts.get("keys", {}).items()}
    return ModelFile(
        merged(base.keys, keys),
        merged(base.tensors, _unfold(parts.get("dims", {}))),
        merged(base.types, _unfold(parts.get("types", {}))),
    )


def record(sample):
    """The lines for one sample, or None if it does not run."""
    judges = knowing(sample.architecture)
    layout = lay_out_to_run(judges[0], sample)
    if layout.failure or not verdict(judges[0], sample, layout.model).ok:
        return None

    def line(word, base, model, asked):
        # The builds judge the file that a reader of the recording will write.
        parts = _json(_pack(base, model))
        again = _unpack(base, json.loads(parts))
        answers = {build.name: verdict(build, sample, again) for build in asked}
        if word == "mutant" and not all(answer.steady for answer in answers.values()):
            return None
        marks = {name: "+" if answer.ok else "-" for name, answer in answers.items()}
        return f"{word} {''.join(marks.get(name, '.') for name in _BUILDS)} {parts}"

    lines = [f"sample {sample.name} {digest(sample)}"]
    lines.append(line("model", _bare(sample.architecture), layout.model, judges))
    for name, found in facts.measure_all(judges[0], sample, layout).items():
        lines.append(f"facts {name} {_json(found)}")
    sound = _parse("\n".join(lines))[1]
    judges = [build for build in judges if sound.runs[build.name]]
    for mutant in mutants(judges[0], sample, layout, SEED, MUTANTS_EACH):
        lines.append(line("mutant", sound.model, mutant.model, judges))
    return "\n".join(filter(None, lines))


def _parse(text):
    (_, name, hashed), *lines = (line.split(" ", 2) for line in text.splitlines())
    found = Recorded(hashed, text)
    for word, label, data in lines:
        if word == "facts":
            found.facts[label] = json.loads(data)
            continue
        runs = {b: _VERDICTS[m] for b, m in zip(_BUILDS, label, strict=True) if m in _VERDICTS}
        if word == "model":
            found.model, found.runs = _unpack(_bare(name.partition("/")[0]), json.loads(data)), runs
        else:
            mutant = Mutant("changed", data, _unpack(found.model, json.loads(data)))
            found.mutants.append((mutant, runs))
    return name, found


def _sections():
    return PATH.read_text().strip().split("\n\n") if PATH.exists() else [_HEADING]


@cache
def recorded():
    """By the sample's name."""
    return dict(map(_parse, _sections()[1:]))


@cache
def architectures():
    """Those that each build has, by its name."""
    lines = (line.split() for line in _sections()[0].splitlines()[1:])
    return {build: names for _, build, *names in lines}


def write_keys(architecture, path, keys=None):
    """A file of a sample's keys and no tensors. A name without a sample gets those of llama.

    `keys` are laid over them, without the prefix; None removes one.
    """
    model = recorded().get(architecture, recorded()["llama"]).model
    own = {short_key(name, model.architecture): value for name, value in model.keys.items()}
    own["general.architecture"] = architecture
    # With tokens, the file would be taken for a vocabulary.
    own |= {"tokenizer.ggml.model": "no_vocab", "tokenizer.ggml.tokens": None, "vocab_size": 259}
    return ModelFile(file_keys(architecture, own | (keys or {}))).write(path)


def save(texts):
    """Puts these samples' lines in the file, and drops those of samples that are gone."""
    texts = {name: found.text for name, found in recorded().items()} | texts
    lists = [f"architectures {build.name} {' '.join(build.architectures)}" for build in builds()]
    kept = [texts[name] for name in sorted({sample.name for sample in all_samples()} & {*texts})]
    PATH.write_text("\n\n".join(["\n".join([_HEADING, *lists]), *kept]) + "\n")
