"""Rules on tokenizers that llama.cpp loads, and that then give a prompt the wrong tokens."""

from collections.abc import Iterator

import numpy as np
from gguf import GGUFValueType, Keys, TokenType

from ggufscope.architectures import tokenizers
from ggufscope.architectures.pre_tokenizers import SPLIT_RULES
from ggufscope.checks.loader.validation import (
    WITH_TOKENIZER,
    no_vocabulary,
    validated,
    vocabulary_of,
)
from ggufscope.checks.loader.wording import quoted
from ggufscope.checks.rule import NOT_APPLICABLE, Hit, Outcome, Subject, rule
from ggufscope.checks.rules.chat import generates
from ggufscope.model.edits import Edit
from ggufscope.model.tokenizer import Vocabulary

NAMES = Keys.Tokenizer
_FEWEST_WORDS = 32
"""With fewer tokens of several bytes, their scores say nothing."""
_FRACTIONAL_SHARE = 0.9
"""A BPE model's scores are whole ranks, and a Unigram model's are logarithms."""


@rule(
    "eos-in-prompt",
    "error",
    kinds=WITH_TOKENIZER,
    hint=f"Set {NAMES.ADD_EOS} to false. An embedding model needs its pooling_type instead.",
)
def eos_in_prompt(subject: Subject) -> Iterator[Outcome]:
    """A model that generates text has EOS added to every prompt. llama-completion, llama-imatrix
    and llama-perplexity abort on it, and llama-server asks it to go on past the end of a text.
    Encoders and embedding models may add EOS."""
    model = subject.model
    has_encoder = any(name.startswith("enc.") for name in model.tensors_by_name)
    if not validated(subject) or not generates(subject) or has_encoder:
        yield NOT_APPLICABLE
    elif (vocabulary := vocabulary_of(subject)) is None:
        yield from no_vocabulary(subject)
    elif vocabulary.adds("eos") and model.string(NAMES.MODEL) != "bert":
        state = "true" if NAMES.ADD_EOS in model.fields else "true by default"
        yield Hit(
            f"{NAMES.ADD_EOS} is {state}, so every prompt ends with EOS; llama-completion and "
            "llama-imatrix abort",
            keys=(NAMES.ADD_EOS,),
            edits=(Edit.set(NAMES.ADD_EOS, GGUFValueType.BOOL, False),),
        )


@rule(
    "tokenizer-algorithm",
    "error",
    kinds=WITH_TOKENIZER,
    hint="Put the model's tokenizer.model in the checkpoint, and convert again.",
)
def tokenizer_algorithm(subject: Subject) -> Iterator[Outcome]:
    """The vocabulary does not suit the algorithm that `tokenizer.ggml.model` names, so llama.cpp
    splits words otherwise than in training. Its scores are all alike, or it is spelled for
    SentencePiece and run as byte pairs. A Unigram model's scores under BPE are a warning."""
    if (vocabulary := vocabulary_of(subject)) is None:
        yield from no_vocabulary(subject)
        return
    name, pre = subject.model.string(NAMES.MODEL), subject.model.string(NAMES.PRE)
    # Without byte tokens it is no vocabulary for "llama" at all, which tokenizer-model reports.
    if name == "t5" or (name == "llama" and vocabulary.id_of("<0x0A>") is not None):
        yield from _scores(vocabulary, name)
    spelled = vocabulary.id_of("Ġ") is None and vocabulary.id_of("▁") is not None
    if name == "gpt2" and spelled and any(pre in names for names in SPLIT_RULES.values()):
        yield Hit(
            f'{NAMES.MODEL} is "gpt2", which spells a space "Ġ", and the tokens spell it "▁"; '
            "llama.cpp leaves every space out",
            keys=(NAMES.MODEL,),
            about="spelling",
        )


def _scores(vocabulary: Vocabulary, name: str) -> Iterator[Hit]:
    scores, types, count = (
        vocabulary.numbers(NAMES.SCORES),
        vocabulary.types,
        len(vocabulary.tokens),
    )
    if scores is None or types is None or len(scores) < count:
        return  # token-arrays reports it
    lengths = np.fromiter(map(len, vocabulary.tokens), np.intp, count)
    words = scores[:count][(types == TokenType.NORMAL) & (lengths > 1)]
    if len(words) < _FEWEST_WORDS:
        return
    if (words == words[0]).all():
        message = (
            f"every score is {words[0]:g}, so llama.cpp splits words otherwise than in training"
        )
        if name == "llama" and vocabulary.model.strings(NAMES.MERGES):
            yield Hit(
                f'{NAMES.MODEL} is "llama", which goes by the scores and not the merges; {message}',
                f'Set {NAMES.MODEL} to "gemma4".',
                keys=(NAMES.MODEL,),
                edits=(Edit.set(NAMES.MODEL, GGUFValueType.STRING, "gemma4"),),
            )
        else:
            yield Hit(f"{NAMES.SCORES}: {message}", keys=(NAMES.SCORES,))
    elif name == "llama" and np.mean(words != np.round(words)) > _FRACTIONAL_SHARE:
        yield Hit(
            f'the scores are those of a Unigram model, and {NAMES.MODEL} is "llama", which '
            "llama.cpp runs as BPE; it splits words otherwise than in training",
            "See how much it matters with `ggufscope diff --run` against the checkpoint.",
            "warning",
            keys=(NAMES.MODEL, NAMES.SCORES),
        )


@rule("name-strips-space", "warning", kinds=WITH_TOKENIZER, hint="Rename the model.")
def name_strips_space(subject: Subject) -> Iterator[Outcome]:
    """`general.name` holds "phi-3" or "phi3", and the model is not a Phi-3. llama.cpp then strips
    the spaces and line breaks that follow special tokens, as Phi-3's tokenizer does."""
    if (vocabulary := vocabulary_of(subject)) is None:
        yield from no_vocabulary(subject)
        return
    key, model = Keys.General.NAME, subject.model
    word = tokenizers.phi_3_word(name := model.string(key) or "")
    # Without these tokens the file does not load, which special-token reports.
    if not word or None in map(vocabulary.id_of, tokenizers.PHI_3_TOKENS):
        return
    is_phi_3 = None not in map(vocabulary.id_of, tokenizers.PHI_3_MARKERS)
    if not is_phi_3 and not tokenizers.phi_3_word(model.architecture or ""):
        yield Hit(
            f'{key} is {quoted(name)}, which holds "{word}", so llama.cpp strips the space after '
            "special tokens",
            keys=(key,),
            edits=(Edit.set(key, GGUFValueType.STRING, tokenizers.without_phi_3(name)),),
        )
