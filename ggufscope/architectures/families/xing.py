"""Xing 4.0, which is DeepSeek V3 with hyper-connections."""

from ggufscope.architectures import constraints as c
from ggufscope.architectures import keys as k
from ggufscope.architectures import parts as p
from ggufscope.architectures.components import experts, latent, streams
from ggufscope.architectures.families import deepseek
from ggufscope.architectures.spec import Spec

XING4_0 = Spec(
    name="xing4_0",
    keys=(
        *k.COMMON_KEYS,
        k.LAYER_NORM_RMS_EPSILON,
        *experts.KEYS,
        *streams.KEYS,
        k.VOCAB_SIZE,
        k.Q_LORA_RANK.needed(),
        k.KV_LORA_RANK.needed(),
        k.ROPE_SCALING_YARN_LOG_MULTIPLIER,
    ),
    tensors=p.TIED_ENDS,
    stacks=p.blocks(
        p.with_prediction(
            p.NORMS,
            p.when(~p.PREDICTS, streams.MIXERS),
            latent.ABSORBED_ATTENTION,
            deepseek.FEED_FORWARD,
            p.PREDICTION_HEAD,
        )
    ),
    constraints=(
        *experts.CONSTRAINTS,
        latent.ONLY_ABSORBED,
        *latent.CONSTRAINTS,
        *streams.CONSTRAINTS,
        c.positive(k.Q_LORA_RANK),
        c.PREDICTION_FITS,
    ),
    position=deepseek.POSITION,
    cache=latent.CACHE,
    new=True,
)

SPECS = (XING4_0,)
