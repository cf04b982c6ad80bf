import pytest
from hypothesis import given
from hypothesis import strategies as st

from ggufscope.describe.grouping import describe, group_tensors
from ggufscope.formats.header import Tensor
from ggufscope.model.names import parse_name
from tests.support import strategies


def grouped(names, patterns=()):
    return group_tensors([Tensor(name, (1,), "F32", 0, 4, False, 0, 0) for name in names], patterns)


@pytest.mark.parametrize(
    ("tensor", "name", "title"),
    [
        ("blk.12.attn_q.weight", "blk.12", "Block 12"),
        ("blk.0.attn_q.weight.lora_a", "blk.0", "Block 0"),
        ("blk.3.ffn_up.weight.in_sum2", "blk.3", "Block 3"),
        ("enc.blk.1.attn_o.weight", "enc.blk.1", "Encoder Block 1"),
        ("dec.output_norm.weight", "dec", "Decoder"),
        ("v.blk.2.ln1.bias", "v.blk.2", "Vision Block 2"),
        ("v.sam.blk.2.x", "v.sam.blk.2", "Vision SAM Block 2"),
        ("v.deepstack.5.fc1.weight", "v.deepstack.5", "Vision DeepStack 5"),
        ("v.patch_embd.weight", "v", "Vision"),
        ("a.blk.0.attn_k.weight", "a.blk.0", "Audio Block 0"),
        ("a.conv1d.1.weight", "a", "Audio"),
        ("mm.2.weight", "mm", "Projector"),
        ("resampler.query", "resampler", "Resampler"),
        ("posnet.1.norm.weight", "posnet.1", "PosNet Block 1"),
        ("direction.1", "direction.1", "Direction 1"),
        ("double_blocks.7.img_attn.qkv.weight", "double_blocks.7", "Double Block 7"),
        ("input_blocks.4.1.norm.bias", "input_blocks.4", "Input Block 4"),
        ("model.layers.9.mlp.experts.3.w1.weight", "model.layers.9", "Layer 9"),
        ("encoder.block.2.layer.1.wi.weight", "encoder.block.2", "Encoder Block 2"),
        ("novel.3.w", "novel.3", "Novel 3"),
        ("encoder_norm.weight", "base", "Base"),
        ("blk.x.weight", "base", "Base"),
        ("blk", "base", "Base"),
        ("", "base", "Base"),
    ],
)
def test_families(tensor, name, title):
    [group] = grouped([tensor])
    assert (group.name, group.title) == (name, title)


def test_families_keep_their_order_and_blocks_are_numeric():
    names = ["blk.10.a", "output.weight", "v.blk.0.a", "blk.2.a", "blk.1.a"]
    assert [g.name for g in grouped(names)] == ["blk.1", "blk.2", "blk.10", "base", "v.blk.0"]


def test_own_patterns_come_first_and_may_share_a_title():
    groups = grouped(["blk.0.a_norm", "blk.0.q", "bias", "x"], [("base", "norm"), ("base", "^bi")])
    assert [[t.name for t in g.tensors] for g in groups] == [
        ["blk.0.a_norm", "bias"],
        ["blk.0.q"],
        ["x"],
    ]


@given(st.lists(strategies.names, unique=True))
def test_every_tensor_is_in_exactly_one_group(names):
    groups = grouped(names, [("blk.0", "^x")])
    assert sorted(t.name for group in groups for t in group.tensors) == sorted(names)
    assert len({group.name for group in groups}) == len(groups)


@pytest.mark.parametrize(
    ("name", "parts", "words"),
    [
        ("enc.blk.3.attn_q.weight", ("enc.blk", 3, "attn_q", "weight"), "Attention query (weight)"),
        ("blk.0.ssm_a", ("blk", 0, "ssm_a", ""), "State-space decay"),
        ("mm.0.bias", ("mm", 0, "", "bias"), "Projector (bias)"),
        ("output.weight.lora_b", ("", None, "output", "weight.lora_b"), "Output (LoRA B)"),
        ("v.post_ln.bias", ("", None, "v.post_ln", "bias"), "Vision post normalization (bias)"),
        ("layer_scale", ("", None, "layer_scale", ""), "Layer scale"),
    ],
)
def test_names_come_apart(name, parts, words):
    assert parse_name(name) == parts
    assert describe(name) == words
