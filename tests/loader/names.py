"""The names that a build accepts, besides those of architectures."""

import re
from bisect import bisect

from tests.loader.files import ModelFile
from tests.loader.layout import file_keys, survey
from tests.loader.sample import EXPERTS, USUAL
from tests.support.vocabularies import byte_pairs, sentencepiece

_SEARCHED = 4096


def _words_between(library, first, last):
    """The name-like strings that the compiler put between two others."""
    data = library.read_bytes()
    end = data.find(last)
    start = data.rfind(first, 0, max(end, 0))
    words = data[start:end].split(b"\0") if start >= 0 else ()
    return {word.decode() for word in words if re.fullmatch(rb"[a-z][\w.-]*", word)}


def _complaint(build, keys):
    return build.ask(ModelFile(file_keys("llama", {}) | keys), "vocabulary").log


def _candidates(build, known):
    # An optimizing compiler moves short strings, so there the search may miss a new name.
    found = _words_between(build.library, b"no_vocab\0", b"unknown pre-tokenizer type")
    return sorted(found | set(known))


def tokenizers(build, known):
    """Those of `known`, and of the library's own strings, that are a `tokenizer.ggml.model`."""
    keys = sentencepiece() | {"tokenizer.ggml.merges": ["a b"]}
    return {
        name
        for name in _candidates(build, known)
        if "unknown tokenizer" not in _complaint(build, keys | {"tokenizer.ggml.model": name})
    }


def pre_tokenizers(build, known):
    keys = byte_pairs() | {"tokenizer.ggml.scores": [0.0] * 259}
    return {
        name
        for name in _candidates(build, known)
        if "unknown pre-tokenizer" not in _complaint(build, keys | {"tokenizer.ggml.pre": name})
    }


def projector_types(build, known):
    """None if the build was made without libmtmd."""
    library = build.library.with_name("libmtmd.so")
    if not library.exists():
        return None
    listed = re.search(rb"\0mlp\0ldp\0ldpv2\0(?:[a-z][\w.-]*\0)*", library.read_bytes())
    found = set()
    for name in sorted({*known, *(listed[0].decode().split("\0")[1:-1] if listed else ())}):
        keys = {"clip.has_vision_encoder": True, "clip.projector_type": name}
        answer = build.ask(ModelFile(file_keys("llama", {}) | keys), "projector")
        if "unknown projector type" not in answer.log:
            found.add(name)
    return found


def storage_types(build):
    """{id: (name, values in a block, bytes in a block)}"""
    rows = build.names.marked("type")
    return {int(id): (name.upper(), int(values), int(size)) for id, name, values, size in rows}


def limits(build):
    """The largest value that the build takes of each, by name."""
    found = {name: int(value) for name, value in build.names.marked("limit")}

    def largest(sample, key):
        def refused(value):
            keys = sample | {key: value}
            return bool(survey(build, ModelFile(file_keys("llama", keys))).failure)

        return bisect(range(_SEARCHED), False, lo=3, key=refused) - 1

    keys = USUAL | {"attention.layer_norm_rms_epsilon": 1e-5}
    found["blocks"] = largest(keys, "block_count")
    found["experts"] = largest(keys | EXPERTS, "expert_count")
    return found


def file_types(build):
    header = (build.prefix / "include/llama.h").read_text()
    found = re.findall(r"^\s*LLAMA_FTYPE_(?:MOSTLY|ALL)_(\w+)\s*= (\d+)", header, re.MULTILINE)
    return {int(number): name for name, number in found}
