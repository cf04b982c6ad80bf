"""Compares one yes-or-no setting, which several of a checkpoint's files may give."""

from collections.abc import Mapping

from ggufscope.architectures import conversion_for, keys
from ggufscope.architectures.converting.record import FixedFlag
from ggufscope.compare.tokenizer.files import TokenizerFiles
from ggufscope.compare.verdicts import Aspect
from ggufscope.model.model import Model
from ggufscope.text import listing


def stored_flag(model: Model, key: str, default: bool) -> bool:
    field = model.fields.get(key)
    return field.value if field and isinstance(field.value, bool) else default


def generates(model: Model) -> bool:
    """An encoder never stops generating, and never turns tokens back into text."""
    return stored_flag(model, keys.CAUSAL.full_name(model.architecture or ""), True)


def compare_flag(
    model: Model,
    files: TokenizerFiles,
    key: str,
    ours: bool,
    claims: Mapping[str, object],
    action: str,
    usual: bool | None = None,
) -> Aspect | None:
    """`claims` are by file name, and None where it is silent. `action` follows "llama.cpp will".

    `usual` is what llama.cpp does without the key, which a conversion of silent files keeps.
    """
    said = {file: value for file, value in claims.items() if isinstance(value, bool)}
    will = f"llama.cpp will {'' if ours else 'not '}{action}"
    fixed = FixedFlag(key, ours) in conversion_for(model.architecture).all(FixedFlag)
    if not said and usual not in (None, ours) and not fixed:
        return Aspect(key, "not-verified", f"{will}, and no file of the checkpoint asks for that")
    if not said:
        files.notes.append(f"{key} was not compared, as no file gives it. As it is, {will}.")
        return None
    agreeing = [file for file, value in said.items() if value == ours]
    against = listing([file for file, value in said.items() if value != ours])
    if agreeing and against:
        files.notes.append(
            f"The checkpoint contradicts itself on whether to {action}. The GGUF follows "
            f"{listing(agreeing)}, against {against}: {will}."
        )
    if agreeing:
        return Aspect(key, "matches", f"{will}, as in {listing(agreeing)}")
    if fixed:
        reason = f"as the converter has it for every {model.architecture} model"
        files.notes.append(f"Against {against}, {will}, {reason}.")
        return Aspect(key, "matches", f"{will}, {reason}")
    does = "does not" if ours else "does"
    return Aspect(key, "differs", f"{will}, and the checkpoint {does} ({against})")
