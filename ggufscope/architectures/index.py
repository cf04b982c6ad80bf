"""Which module of families/ has the record of each architecture.

A family of models has a module of its name. The other architectures are filed by first letter.
"""

_NAMES = {
    "bailingmoe": "bailingmoe bailingmoe2 bailingmoe3",
    "bert": """
        bert jina-bert-v3 nomic-bert nomic-bert-moe jina-bert-v2 modern-bert eurobert neo-bert
    """,
    "clef": "clef",
    "cohere": "command-r cohere2 cohere2moe",
    "deepseek": "deepseek deepseek2 deepseek2-ocr deepseek32",
    "deepseek4": "deepseek4 deepseek41",
    "dflash": "dflash",
    "dots": "dots1 dots3note",
    "eagle": "eagle3",
    "exaone": "exaone exaone4 exaone-moe",
    "falcon": "falcon falcon-h1",
    "gemma": "gemma gemma2 gemma3 gemma-embedding gemma3n",
    "gemma4": "gemma4 gemma4-assistant gemma-embedding2",
    "glm": "chatglm glm4 glm4moe glm-dsa glm5-next",
    "gpt": "gpt2 gptneox gpt-oss gptj",
    "granite": "granite granitemoe granite_swa graniteswitch granitehybrid",
    "hunyuan": "hunyuan-dense hunyuan_vl hunyuan-moe hy_v3 hy_v4",
    "inkling": "inkling2 inkling2_loop",
    "kimi": "kimi-linear kimi-k3 kimi-k31",
    "lfm": "lfm2 lfm2moe lfm3",
    "llama": "llama llama-embed llama4",
    "mamba": "mamba mamba2",
    "metis": "metis16",
    "mimo": "mimo2",
    "minicpm": "minicpm minicpm3",
    "minimax": "minimax-01 minimax-m2 minimax-m3",
    "mistral": "mistral3 mistral4 mistral-large4",
    "nemotron": "nemotron nemotron_h nemotron_h_moe",
    "olmo": "olmo olmo2 olmoe",
    "phi": "phi2 phi3 phimoe",
    "plamo": "plamo plamo2 plamo3",
    "qwen": "qwen2 qwen qwen2vl qwen2moe qwen3 qwen3vl qwen3moe qwen3vlmoe qwen3tts",
    "qwen35": "qwen35 qwen35moe qwen3next",
    "qwen4": "qwen4exp",
    "rwkv": "rwkv6 rwkv6qwen2 rwkv7 arwkv7",
    "t5": "t5encoder t5",
    "a_to_b": "afmoe apertus arcee arctic baichuan beam bitnet bloom",
    "c_to_d": "chameleon clover_moe codeshell cogvlm dbrx deci domynedge dream",
    "e_to_g": "ernie4_5 ernie4_5-moe flint grok grovemoe",
    "h_to_j": "hrm_text internlm2 jais jais2 jamba",
    "k_to_l": "k2-horizon kokoro kolibri1 laguna limite llada llada-moe",
    "m_to_n": "maincoder maion-coder maple mellum moshi mpt muse-glimmer muse-spark nanbeige",
    "o_to_r": "openelm orion paddleocr pangu-embedded plm pockettts refact ricursive rnd1",
    "s_to_t": """
        seed_oss sensenova_u1 smallthinker smollm3 spark2_5 stablelm starcoder starcoder2 step35
        talkie tiny-voca
    """,
    "u_to_z": "vllm-decision2 wavtokenizer-dec xing4_0 xverse zaya1 zonos3",
}
MODULES = {name: module for module, names in _NAMES.items() for name in names.split()}
"""The module of each value of `general.architecture`."""
