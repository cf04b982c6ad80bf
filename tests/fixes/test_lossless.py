"""`fix` changes the keys that it is told to, and no other byte.

Expected files come from the tests' own builder, which shares no code with the writer.
"""

import shutil
from dataclasses import replace

import gguf
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ggufscope
from ggufscope.checks.rule import all_rules
from ggufscope.formats.header import type_name
from tests.support import strategies
from tests.support.builder import Blob, File, Type, Typed, array, f32, llama, strings, u32
from tests.support.llama import run_llama
from tests.support.tiny import RECIPES, write_tiny

# Random files are no models, so the rules have nothing to say that matters here.
NO_RULES = {"ignore": list(all_rules()), "data": False}


@st.composite
def files(draw):
    """With data, and with what other writers lose."""
    file = draw(strategies.files())
    random = draw(st.randoms(use_true_random=False))
    file.tensors = {n: replace(t, data=random.randbytes(t.data)) for n, t in file.tensors.items()}
    file.keys = {"x.value": draw(strategies.values()), **file.keys}
    if draw(st.booleans()):
        file.more_keys = [
            (b"not utf-8 \xff", b"\xfe\x00"),
            ("nested", array(Type.ARRAY, [array(Type.INT8, [1]), strings(["a"])])),
            ("repeated", u32(1)),
            ("repeated", "two"),
        ]
        file.more_tensors = [(b"\xc3", Blob([7], 999, random.randbytes(13)))]
    return file


def setting(key, typed):
    is_array = typed.type == Type.ARRAY
    name = type_name(typed.item_type if is_array else typed.type)
    return {f"{key}:{name}{'[]' * is_array}": typed.value}


def fixed(path, **changes):
    ggufscope.fix(path, in_place=True, **changes, **NO_RULES)
    return path.read_bytes()


@given(files())
def test_an_empty_fix_gives_identical_bytes(tmp_path, file):
    path, out = file.write(tmp_path / "m.gguf"), tmp_path / "out"
    shutil.rmtree(out, ignore_errors=True)
    same = setting("x.value", file.keys["x.value"])
    result = ggufscope.fix(path, set=same, output=out, **NO_RULES)
    assert result.models[0].changes == ()
    assert (out / "m.gguf").read_bytes() == path.read_bytes()


@given(files(), strategies.values())
def test_a_change_is_exact_and_its_inverse_gives_the_original(tmp_path, file, value):
    path = file.write(tmp_path / "m.gguf")
    original = path.read_bytes()
    expected = replace(file, keys=file.keys | {"x.value": value}).write(tmp_path / "expected")
    assert fixed(path, set=setting("x.value", value)) == expected.read_bytes()
    assert fixed(path, set=setting("x.value", file.keys["x.value"])) == original


@given(files(), strategies.values())
def test_a_new_key_goes_last_and_removing_it_gives_the_original(tmp_path, file, value):
    path = file.write(tmp_path / "m.gguf")
    original = path.read_bytes()
    expected = replace(file, more_keys=[*file.more_keys, ("x.new", value)]).write(tmp_path / "e")
    assert fixed(path, set=setting("x.new", value)) == expected.read_bytes()
    assert fixed(path, remove="x.new") == original


@pytest.mark.parametrize("order", "<>")
def test_the_stock_reader_reads_the_new_values_and_the_old_tensors(path, order):
    file = replace(llama(), order=order)
    before = {t.name: t.data.tobytes() for t in gguf.GGUFReader(file.write(path)).tensors}
    changes = {"general.tags": "a,é", "llama.rope.freq_base": "5e5", "tokenizer.ggml.scores[3]": -2}
    fixed(path, set=changes, remove=["tokenizer.ggml.bos_token_id"])
    reader = gguf.GGUFReader(path)
    assert {t.name: t.data.tobytes() for t in reader.tensors} == before
    assert reader.fields["general.tags"].contents() == ["a", "é"]
    assert reader.fields["llama.rope.freq_base"].contents() == 500000
    assert reader.fields["tokenizer.ggml.scores"].contents()[2:5] == [0, -2, 0]
    assert "tokenizer.ggml.bos_token_id" not in reader.fields


def test_one_item_of_an_array_leaves_the_bytes_of_the_others(path):
    file = File({"names": strings([b"\xff", "b", "c"]), "odd": f32(0)})
    file.write(path)
    file.keys["names"] = strings([b"\xff", "longer", "c"])
    assert fixed(path, set={"names[1]": "longer"}) == file.write(path.with_name("e")).read_bytes()


def test_bytes_after_the_data_stay(path):
    path.write_bytes(llama().write(path).read_bytes() + b"signature")
    assert fixed(path, set={"general.name": "n" * 50}).endswith(b"signature")


def test_a_file_with_no_tensors_and_no_padding_gets_none(path):
    path.write_bytes(File({"a": "one"}).header())
    assert fixed(path, set={"a": "three"}) == File({"a": "three"}).header()


def test_setting_a_repeated_key_keeps_one_in_the_first_place(path):
    File({"a": "x", "b": "y"}, more_keys=[("a", Typed(Type.INT8, 1))]).write(path)
    expected = File({"a": "z", "b": "y"}).write(path.with_name("e"))
    assert fixed(path, set={"a": "z"}) == expected.read_bytes()


@pytest.mark.parametrize(
    "changes",
    [
        {"set": {"general.alignment": 64}},
        {"set": {"general.alignment": 3}},
        {"set": {"split.count:u16": 2}},
    ],
)
def test_a_key_that_places_the_tensors_is_refused(path, changes):
    original = llama().write(path).read_bytes()
    with pytest.raises(ggufscope.GGUFScopeError, match="never moves one"):
        fixed(path, **changes)
    assert path.read_bytes() == original


@pytest.mark.llama
@pytest.mark.parametrize("name", RECIPES)
def test_llama_cpp_runs_the_result(path, name):
    write_tiny(name, path)
    changes = {"general.description": "x" * 45, "general.languages": "en,fr"}
    ggufscope.fix(path, set=changes, remove="general.name", in_place=True, data=False)
    assert run_llama(path).sound
