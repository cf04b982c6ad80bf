"""`--set` and `--set-file`: types, values and refusals. The stock reader reads each result."""

import gguf
import numpy as np
import pytest
from gguf import GGUFValueType as Type

import ggufscope
from ggufscope.fixes.assignments import Assignment, edit_for
from ggufscope.model.model import Model
from tests.support.builder import Typed, llama
from tests.support.running import cli

TEMPLATE = "{% for m in messages %}\n{{ m.content }} é\n{% endfor %}\n"


@pytest.fixture
def model(path):
    file = llama(blocks=2)
    file.keys["own.small"] = Typed(Type.INT8, 1)
    return file.write(path)


def stored(path, key):
    field = gguf.GGUFReader(path).fields[key]
    return [kind.name for kind in field.types], field.contents()


@pytest.mark.parametrize(
    ("given", "types", "value"),
    [
        ("own.small=-128", ["INT8"], -128),
        ("llama.context_length=32k", ["UINT32"], 32768),
        ("llama.context_length=32,768", ["UINT32"], 32768),
        ("llama.rope.freq_base=1000000", ["FLOAT32"], 1e6),
        ("llama.rope.scaling.original_context_length=64", ["UINT32"], 64),
        ("llama.attention.head_count_kv=[2, 2]", ["ARRAY", "UINT32"], [2, 2]),
        ("llama.attention.head_count_kv=2,2", ["ARRAY", "UINT32"], [2, 2]),
        ("general.name=1.5", ["STRING"], "1.5"),
        ("general.name=a=b, [c]", ["STRING"], "a=b, [c]"),
        ("general.file_type=f32", ["UINT32"], 0),
        ('general.tags=["a,b", "c"]', ["ARRAY", "STRING"], ["a,b", "c"]),
        ("general.languages=en, fr", ["ARRAY", "STRING"], ["en", "fr"]),
        ("general.base_model.0.repo_url=x", ["STRING"], "x"),
        ("tokenizer.ggml.add_bos_token=False", ["BOOL"], False),
        ("tokenizer.ggml.eot_token_id=</s>", ["UINT32"], 2),
        ("own.small:f64=0.1", ["FLOAT64"], 0.1),
        ("own.new:i64[]=-1,2", ["ARRAY", "INT64"], [-1, 2]),
    ],
)
def test_a_value_gets_its_key_s_type(model, given, types, value):
    result = cli("fix", model, "--set", given, "--in-place")
    assert result.code == 0, result
    assert stored(model, given.partition("=")[0].partition(":")[0]) == (types, value)


def test_standard_keys_get_the_types_that_the_stock_writer_gives_them(model):
    writer = gguf.GGUFWriter(None, "llama")
    samples = {"int": 1, "float": 1.0, "bool": True, "str": "x", "Sequence[str]": ["x"]}
    for name, method in vars(gguf.GGUFWriter).items():
        hints = [h for n, h in getattr(method, "__annotations__", {}).items() if n != "return"]
        if (
            name.startswith("add_")
            and hints
            and hints[-1] in samples
            and hints[:-1] in ([], ["int"])
        ):
            method(writer, *[0] * (len(hints) - 1), samples[hints[-1]])
    written = writer.kv_data[0]
    keys = [key for key in written if key.startswith(("general.", "tokenizer."))]
    assert len(keys) > 60
    with Model.open(model) as opened:
        for key in keys:
            edit = edit_for(Assignment(key, written[key].value), opened)
            assert (Type.ARRAY if isinstance(edit.value, tuple) else edit.type) == written[key].type


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ("own.small=128", "from -128 to 127"),
        ("llama.context_length=-1", "from 0 to 4,294,967,295"),
        ("llama.context_length=1.5", "whole number"),
        ("llama.context_length=[1]", "whole number"),
        ("llama.rope.freq_base=1e39", "cannot hold"),
        ("llama.rope.freq_base=1e-60", "cannot hold"),
        ("llama.rope.freq_base=nan", "cannot hold"),
        ("llama.rope.freq_base=0,5", "such as 0.5"),
        ("tokenizer.ggml.add_bos_token=maybe", "true or false"),
        ("tokenizer.ggml.eos_token_id=259", "from 0 to 258"),
        ("tokenizer.ggml.eos_token_id=<end>", "no token is"),
        ("tokenizer.ggml.token_type[259]=1", "no item 259"),
        ("llama.context_length[0]=1", "not an array"),
        ("general.tags=[a]", "not JSON"),
        ("general.tags=[1]", "Give text"),
        ('general.tags=[["a"]]', "cannot hold"),
        ("llama.contxt_length=1", "Did you mean llama.context_length"),
        ("general.name", "KEY=VALUE"),
        ("llama.block_count=3", "would break the model"),
        ("tokenizer.chat_template=chat.jinja", "would break the model"),
    ],
)
def test_a_value_that_does_not_fit_is_refused(model, given, words):
    original = model.read_bytes()
    assert words in cli("fix", model, "--set", given, "--in-place").refusal
    assert model.read_bytes() == original


def test_ignoring_the_rule_lets_a_breaking_change_through(model):
    cli("fix", model, "--set", "llama.block_count=3", "--ignore", "block-count", "--in-place")
    assert stored(model, "llama.block_count")[1] == 3


def test_one_item_is_set_by_its_name(model):
    cli("fix", model, "--set", "tokenizer.ggml.token_type[0]=control", "--in-place")
    assert stored(model, "tokenizer.ggml.token_type")[1][:4] == [3, 3, 3, 6]


def test_a_key_given_twice_is_refused(model):
    assert "twice" in cli("fix", model, "--set", "own.small=2", "--remove", "own.small").refusal


def test_removing_an_absent_key_says_so(model):
    assert "Did you mean own.small?" in cli("fix", model, "--remove", "own.smal").out


def test_the_library_takes_values_as_they_are(model):
    values = {"general.sampling.temp": np.float32(0.5), "general.tags": ("a",), "own.small": 7}
    result = ggufscope.fix(model, set=values, in_place=True)
    assert result.ok
    assert [stored(model, key)[1] for key in values] == [0.5, ["a"], 7]
    change = result.models[0].changes[-1]
    assert (change.key, change.old.value, change.new.value) == ("own.small", 1, 7)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_template_is_the_same_however_it_was_saved(model, encoding, newline):
    file = model.with_name("chat.jinja")
    file.write_text(TEMPLATE, encoding, newline=newline)
    cli("fix", model, "--set-file", f"tokenizer.chat_template={file}", "--in-place")
    assert stored(model, "tokenizer.chat_template") == (["STRING"], TEMPLATE)


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("general.name", "One line\n", "One line"),
        ("general.tags", "a, b\nc\n", ["a, b", "c"]),
        ("general.tags", '[\n"a"\n]\n', ["a"]),
        ("own.small", "5\n", 5),
    ],
)
def test_a_file_gives_other_values_too(model, key, text, value):
    (file := model.with_name("value.txt")).write_text(text)
    cli("fix", model, "--set-file", f"{key}={file}", "--in-place")
    assert stored(model, key)[1] == value


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (TEMPLATE.encode("cp1252"), "not UTF-8"),
        (b"\n", "empty"),
        (b'{"chat_template": "{{ messages }}"}', "JSON, not a template"),
    ],
)
def test_a_file_that_is_no_template_is_refused(model, data, words):
    (file := model.with_name("chat.jinja")).write_bytes(data)
    assert words in cli("fix", model, "--set-file", f"tokenizer.chat_template={file}").refusal
