"""The records of the encoders in a projector file, as llama.cpp's mtmd loads and runs them."""

from collections.abc import Container

from ggufscope.architectures.mtmd import audio, convolutional, vision
from ggufscope.architectures.spec import Spec

RECORDS = {"vision": vision.RECORDS | convolutional.RECORDS, "audio": audio.RECORDS}
"""By encoder, then by projector type."""


def encoder_spec(kind: str, sense: str, tensors: Container[str]) -> Spec | None:
    """Return the record of a type of projector. Some depend on the tensors that the file has."""
    record = RECORDS[sense].get(kind)
    return record(tensors) if record else None
