import pytest

from tests.support.builder import File, Quant, hole, u32
from tests.support.findings import check, faults

RULES = ("file-type-label", "file-name-label")
F16, Q8_0, Q2_K, Q4_K_S, Q4_K_M, Q6_K = 1, 7, 10, 14, 15, 18
ROLES = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]
# As llama-quantize writes them, role by role.
TWO_BITS = "Q2_K Q2_K Q3_K Q3_K Q2_K Q2_K Q3_K"
FOUR_BITS = "Q4_K Q4_K Q6_K Q4_K Q4_K Q4_K Q6_K"


def write(path, label, types, row=256):
    keys = {"general.architecture": "llama", "llama.block_count": u32(1)}
    keys |= {} if label is None else {"general.file_type": u32(label)}
    kinds = zip(ROLES, (types.split() * 7)[:7], strict=True)
    tensors = {f"blk.0.{role}.weight": hole([row, 4], Quant[kind]) for role, kind in kinds}
    return File(keys, tensors | {"token_embd.weight": hole([row, 99], Quant.Q8_0)}).write(path)


@pytest.mark.parametrize(
    ("name", "label", "types", "rules", "words"),
    [
        ("m-Q6_K", Q2_K, TWO_BITS, ["name"], "name says Q6_K, but general.file_type says Q2_K"),
        ("m.i1-q4_k_s", Q4_K_M, FOUR_BITS, ["name"], "says Q4_K_S"),
        ("m-Q6K", Q2_K, TWO_BITS, ["name"], "says Q6_K"),
        ("m-q4km", Q2_K, TWO_BITS, ["name"], "says Q4_K_M"),
        ("m-UD-Q6_K_XL", Q2_K, TWO_BITS, ["name"], "says UD-Q6_K_XL"),
        ("m-bf16", F16, "F16", ["name"], "says BF16"),
        ("m-Q8_0", None, TWO_BITS, ["name"], "Q2_K, Q3_K"),
        ("m-Q8_0", Q8_0, TWO_BITS, ["type"], "says Q8_0, but the matrices in its blocks are Q2_K"),
        ("m-Q2_K", Q8_0, TWO_BITS, ["type"], "as Q2_K gives"),
        ("m", Q6_K, FOUR_BITS, ["type"], "as Q4_K_M gives"),
        ("m", Q4_K_M, "F16", ["type"], "F16"),
        ("m", Q8_0, "Q2_K Q4_0", ["type"], "Q2_K"),
        ("m-F16", Q8_0, TWO_BITS, ["type", "name"], "Q8_0"),
    ],
)
def test_a_wrong_label_is_blamed(tmp_path, name, label, types, rules, words):
    found = faults(write(tmp_path / f"{name}.gguf", label, types), select=RULES)
    assert [(f.rule, f.severity) for f in found] == [(f"file-{r}-label", "warning") for r in rules]
    assert words in found[0].message


@pytest.mark.parametrize(
    "name",
    [
        *("m-Q4_K_M", "m.i1-Q4_K_M", "m-UD-Q4_K_XL", "m-UD-Q3_K_XL", "m-Q4_K_L", "m_q4_k"),
        *("m-fp16-Q4_K_M", "m-Q4_K_M-from-bf16", "m-fp16-q4", "m-bf16-4bit", "sales-Q1", "m"),
        *("m-q4km", "m-Q4K", "m-Q4_KM"),
    ],
)
def test_names_that_publishers_use(tmp_path, name):
    assert faults(write(tmp_path / f"{name}.gguf", Q4_K_M, FOUR_BITS), select=RULES) == []


@pytest.mark.parametrize(
    ("name", "label", "types", "row"),
    [
        ("m-Q2_K", Q2_K, "Q4_0", 576),
        ("m-Q2_K", Q2_K, "IQ4_NL", 576),  # an older build's fallback
        ("m-Q6_K", Q6_K, "Q8_0", 576),
        ("m-Q4_K_M", Q4_K_M, "Q4_K", 256),  # --pure
        ("m-Q4_K_S", Q4_K_S, "Q8_0 Q5_K Q5_K", 256),  # every matrix overridden
        ("m-Q4_K_M", Q8_0, "Q8_0 Q8_0 Q8_0 Q8_0 Q4_K Q4_K Q5_K", 256),  # named after its bulk
        ("m-F16", F16, "F16 F16 F16 F16 MXFP4 MXFP4 MXFP4", 256),
    ],
)
def test_fallbacks_and_custom_recipes_pass(tmp_path, name, label, types, row):
    assert faults(write(tmp_path / f"{name}.gguf", label, types, row), select=RULES) == []


def test_a_label_that_is_not_known_is_not_judged(path):
    result = check(write(path, 145, TWO_BITS), select=RULES)
    assert (result.findings, [skip.rule for skip in result.skipped]) == ((), ["file-type-label"])


@pytest.mark.models
def test_no_real_model_is_mislabelled(models):
    paths = list(models.glob("gguf/**/*.gguf"))
    assert paths
    assert [finding for path in paths for finding in faults(path, select=RULES)] == []
