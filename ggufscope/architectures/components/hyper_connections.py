"""Hyper-connections: several residual streams, which each half of a block mixes."""

from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.formula import Operand
from ggufscope.architectures.keys import Key
from ggufscope.architectures.spec import Constraint, Topic

COUNT = Key("hyper_connection.count", required=True)
EPSILON = k.real("hyper_connection.epsilon").needed()
SINKHORN_ITERATIONS = Key("hyper_connection.sinkhorn_iterations", required=True)
KEYS = (COUNT, EPSILON, SINKHORN_ITERATIONS)


def mixer(role: str, weights: Operand, scales: int) -> p.Tensors:
    """The tensors that compute `weights` mixing weights from the residual streams."""
    return p.group(
        p.matrix(f"{role}_fn", COUNT * k.EMBEDDING_LENGTH, weights),
        p.values(f"{role}_base.weight", weights),
        p.values(f"{role}_scale.weight", scales),
    )


MIXERS = p.group(*(mixer(role, (2 + COUNT) * COUNT, 3) for role in ("hc_attn", "hc_ffn")))
HEAD = mixer("output_hc", COUNT, 1)
"""Merges the residual streams after the last block."""

CONSTRAINTS = (
    Constraint(Topic.VALUES, COUNT.equals(4), "llama.cpp mixes exactly 4 residual streams"),
    c.positive(SINKHORN_ITERATIONS),
    c.scale(EPSILON),
)
