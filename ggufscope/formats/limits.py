"""Limits on a header. Each lies far above real files, and bounds what a damaged one can cost."""

# The largest real headers, which embed a whole tokenizer.json, stay under 50 MiB.
MAX_HEADER_BYTES = 256 * 2**20
# Real files have well under a thousand keys.
MAX_KEYS = 100_000
# A model with every expert as its own tensor has about 70,000.
MAX_TENSORS = 500_000
# The format's own limit on a key; tensor names are far shorter.
MAX_NAME_BYTES = 65_535
# ggml allows 4 dimensions, and some video models use 5.
MAX_DIMS = 8
# The largest vocabularies have 262,144 tokens and about twice as many merges.
MAX_STRINGS = 2**24
# llama.cpp reads no nested array at all.
MAX_ARRAY_DEPTH = 8
MAX_NESTED_ARRAYS = 100_000
# Sets with one tensor per shard have about 1,100.
MAX_SHARDS = 4096
