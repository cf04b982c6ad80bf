"""Drafts the record of an architecture from what the loader asks for. A person finishes it."""

import re
import textwrap
from collections import defaultdict

from ggufscope.architectures import keys as known_keys
from ggufscope.architectures import positions
from ggufscope.architectures.keys import Key
from ggufscope.text import ranges
from tests.loader import facts
from tests.loader import sample as presets
from tests.loader.formulas import VOCABULARY, dim_formulas
from tests.loader.layout import is_scale, lay_out_to_run, short_key, split_name, suited, verdict
from tests.loader.mutants import model_keys
from tests.loader.sample import Sample, samples_named
from tests.loader.show import read_for_all

_GUESSES = [
    (*kind, *more)
    for more in ((), ("WINDOW",), ("UNGROUPED",), ("SECTIONS",), ("TOKEN_TYPES",))
    for kind in ((), ("EXPERTS",), ("SHARED_EXPERTS", "MLA"), ("EXPERTS", "DELTA_NET"))
]
"""Sets of keys from sample.py, tried in turn for an architecture that has no sample."""
_CONSTANTS = {
    key.name: f"{prefix}.{name}"
    for prefix, module in (("positions", positions), ("k", known_keys))
    for name, key in reversed(vars(module).items())
    if isinstance(key, Key) and not name.startswith("_")
}
_TYPES = {"f32": "FLOAT32", "bool": "BOOL", "string": "STRING", "u64": "UINT64", "i32": "INT32"}
_TABLES = ("token_embd", "position_embd", "token_types")
_ATTENTION = r"attn_(q|k|v|qkv)\.(weight|bias)|attn_output\.weight"
_QUERY, _GROUPED = "k.HEAD_COUNT * k.KEY_LENGTH", "k.HEAD_COUNT_KV * k.VALUE_LENGTH"
_WIDE, _NARROW = (
    "k.EMBEDDING_LENGTH, k.FEED_FORWARD_LENGTH",
    "k.FEED_FORWARD_LENGTH, k.EMBEDDING_LENGTH",
)
_PARTS = [
    # A shared part, the required weights by which it is known, and the roles that it stands for.
    (
        "p.ATTENTION",
        {"attn_q": f"k.EMBEDDING_LENGTH, {_QUERY}", "attn_v": f"k.EMBEDDING_LENGTH, {_GROUPED}"},
        _ATTENTION,
    ),
    (
        "p.SQUARE_ATTENTION",
        {
            "attn_q": "k.EMBEDDING_LENGTH, k.EMBEDDING_LENGTH",
            "attn_v": f"k.EMBEDDING_LENGTH, {_GROUPED}",
        },
        _ATTENTION,
    ),
    (
        "p.HEAD_NORMS",
        {"attn_q_norm": "k.KEY_LENGTH", "attn_k_norm": "k.KEY_LENGTH"},
        r"attn_[qk]_norm\.weight",
    ),
    (
        "p.GATED_FFN",
        {"ffn_gate": _WIDE, "ffn_up": _WIDE, "ffn_down": _NARROW},
        r"ffn_(gate|up|down)\.weight",
    ),
]
_MODULE = '''\
"""A draft of {name}, read off the loader. Each TODO needs a person and llama.cpp's source."""

from gguf import GGUFValueType

from ggufscope.architectures import caches, positions
from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.formula import ANY_SIZE, LAYER, VOCABULARY
from ggufscope.architectures.keys import Form, Key
from ggufscope.architectures.spec import Spec, Stack

{remarks}
{definitions}
{constant} = Spec(
    name="{name}",
    keys=({keys}),
    tensors=p.group(
{tensors}
    ),
    stacks=(
{stacks}
    ),
    constraints=c.COMMON_CONSTRAINTS,  # TODO: the assertions of the loader and the graph
    position={position}
    cache={cache}
    new=True,
)

SPECS = ({constant},)
'''


def identifier(name):
    return re.sub(r"\W", "_", name).upper()


def _running_sample(build, name):
    """(how it is written, sample, layout): the first that runs, or else the first that loads."""
    own = [sample for sample in samples_named(name) if sample.architecture == name][:1]
    tries = [("", sample) for sample in own if sample in presets.all_samples()]
    for guess in _GUESSES:
        keys = {key: value for part in guess for key, value in getattr(presets, part).items()}
        tries.append((f'Sample("{name}", {" | ".join(guess) or "{}"})', Sample(name, keys)))
    failed = []
    for text, sample in tries:
        layout = lay_out_to_run(build, sample)
        if not layout.failure and verdict(build, sample, layout.model).ok:
            return text, sample, layout
        failed.append((text, sample, layout))
    return min(failed, key=lambda attempt: bool(attempt[2].failure))


class _Writer:
    """Turns the loader's names into those of the records, and defines the keys that are new."""

    def __init__(self, layout):
        self.layout, self.definitions = layout, {}
        architecture = layout.model.architecture
        self.read = {
            short_key(name, architecture): layout.keys[name]
            for name in model_keys(layout.keys, architecture)
        }

    def key(self, name):
        if name in _CONSTANTS:
            return _CONSTANTS[name]
        kind = self.read[name].type.split(",")[0] if name in self.read else "u32"
        stored = _TYPES.get(kind.split("|")[0].strip("[]"))
        arguments = [f'"{name}"', *[f"GGUFValueType.{stored}"] * bool(stored)]
        if "[" in kind.replace("ignored[]", ""):
            arguments.append(f"form=Form.{'LIST' if kind.startswith('[') else 'PER_LAYER'}")
        arguments += ["prefixed=False"] * name.startswith("xielu.")
        constant = "_" + identifier(name.removeprefix("attention."))
        self.definitions[constant] = f"{constant} = Key({', '.join(arguments)})\n"
        return constant

    def keys(self, common):
        yield "*k.COMMON_KEYS"
        usual = {key.name: key for key in known_keys.COMMON_KEYS}
        for name, reading in self.read.items():
            if reading.required and not (name in usual and usual[name].required):
                yield f"{self.key(name)}.needed()"
            elif name not in usual and name not in common:
                yield self.key(name)

    def dim(self, text):
        if re.search(r"<|\d\.\d", text):
            return "ANY_SIZE"

        def named(found):
            if found[0] == VOCABULARY:
                return "VOCABULARY"
            inner = f"attention.{found[0]}"
            return self.key(inner if inner in self.read else found[0])

        return re.sub(r"[a-z][\w.]*", named, text).replace("*", " * ").replace("/", " // ")

    def tensor(self, role, dims, scaled):
        stem, _, suffix = role.rpartition(".")
        sizes = ", ".join(map(self.dim, dims))
        if suffix == "weight" and len(dims) > 1 and "conv" not in stem and "norm" not in stem:
            maker = "table" if stem in _TABLES else "linear" if scaled else "matrix"
            return f'p.{maker}("{stem}", {sizes})'
        if suffix == "weight" and len(dims) == 1 and "norm" in stem:
            return f'p.norm("{stem}", {sizes})'.replace(", k.EMBEDDING_LENGTH)", ")")
        return f'p.bias("{stem}", {sizes})' if suffix == "bias" else f'p.values("{role}", {sizes})'

    def group(self, rows, scaled):
        """Lines for tensors that the same blocks have. `rows` gives (dims, required) by role."""
        written = {
            role: ", ".join(map(self.dim, d)) for role, (d, needed) in rows.items() if needed
        }
        for part, marks, roles in _PARTS:
            if all(written.get(f"{role}.weight") == dims for role, dims in marks.items()):
                rows = {role: row for role, row in rows.items() if not re.fullmatch(roles, role)}
                yield f"{part},"
        for role, (dims, required) in rows.items():
            text = self.tensor(role, dims, role.replace(".weight", ".scale") in scaled)
            unread = [dim for dim in dims if self.dim(dim) == "ANY_SIZE" or dim.isdigit()]
            remark = f"  # TODO: what gives {' and '.join(unread)}?" if unread else ""
            yield f"{text if required else f'p.optional({text})'},{remark}"


def _places(layout, dims):
    """{stack: {blocks: {role: (dims, required)}}}, with "" for what is outside the blocks."""
    blocks = defaultdict(list)
    for name, request in layout.tensors.items():
        if (is_scale(name) and not request.required) or min(request.dims, default=0) <= 0:
            continue
        role, block = split_name(name)
        stack, _, role = role.rpartition(".#.")
        required = request.required or split_name(name)[0] in layout.needed
        place = stack or ("" if block is None else "blk")
        blocks[place, role, tuple(dims[name]), required].append(block)
    places = defaultdict(lambda: defaultdict(dict))
    for (stack, role, *row), numbers in blocks.items():
        places[stack][tuple(numbers)][role] = row
    return places


def _stack(writer, prefix, groups, scaled):
    every = {block for blocks in groups for block in blocks}
    lines = []
    for blocks, rows in groups.items():
        written = list(writer.group(rows, scaled))
        if {*blocks} != every:
            condition = " | ".join(f"LAYER.equals({block})" for block in blocks)
            first = f"{condition},  # TODO: why only blocks {ranges(blocks)}?"
            written = ["p.when(", *_indented([first, *written]), "),"]
        lines += written
    if prefix == "blk":
        return ["*p.blocks(", *_indented(lines), "),"]
    return [
        f'Stack("{prefix}", k.BLOCK_COUNT, p.group(  # TODO: the count',
        *_indented(lines),
        ")),",
    ]


def _indented(lines, depth=1):
    return ["    " * depth + line for line in lines]


def _position(found):
    if not found:
        return "positions.NONE,  # TODO: not measured, since the sample does not run"
    name = facts.PAIRINGS[found["pairing"]] if found["rope"] else [*found["others"], "none"][0]
    return f"positions.{name.upper()},  # TODO: `judge` compares each block's arguments"


def _cache(build, model, run, found):
    if not found:
        return "caches.FULL,  # TODO: not measured, since the sample does not run"
    tensors = facts.cache_tensors(build.ask(model, "measure", run))
    plain = {int(rows) for _, rows, *_ in tensors} == {facts.PLAIN.context}
    if not tensors or (
        plain and len(tensors) == 2 * model.keys[f"{model.architecture}.block_count"]
    ):
        return "caches.FULL," if tensors else "caches.NONE,"
    return "caches.FULL,  # TODO: it is not; `show` lists what each block keeps"


def draft(build, name):
    """The text of a module for architectures/families/."""
    written, sample, layout = _running_sample(build, name)
    answer = layout.failure or verdict(build, sample, layout.model).reason
    remarks = [f"TODO: add {written} to tests/loader/samples/."] if written else []
    remarks += [f"TODO: the sample does not run ({answer})."] * (answer != "runs")
    remarks.append("TODO: tensors that only other keys call for, and the defaults of keys.")
    writer, places = _Writer(layout), _places(layout, dim_formulas(build, layout))
    scaled = {split_name(tensor)[0] for tensor in layout.tensors if tensor.startswith("blk.")}
    tensors = [line for rows in places.pop("", {}).values() for line in writer.group(rows, ())]
    stacks = [line for item in places.items() for line in _stack(writer, *item, scaled)]
    keys = ", ".join(writer.keys(read_for_all(build)))
    run = suited(build, sample, facts.PLAIN)
    found = facts.measure(build, layout.model, run)
    comment = {"initial_indent": "# ", "subsequent_indent": "# ", "width": 100}
    return _MODULE.format(
        name=name,
        constant=identifier(name),
        remarks="\n".join(textwrap.fill(remark, **comment) for remark in remarks),
        definitions="".join(writer.definitions.values()),
        keys=f"{keys},",
        tensors="\n".join(_indented(tensors, 2)),
        stacks="\n".join(_indented(stacks, 2)),
        position=_position(found),
        cache=_cache(build, layout.model, run, found),
    )
