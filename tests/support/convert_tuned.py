"""Makes a fine-tune of SmolLM2 with a new end-of-turn token, right and wrong, and converts each.

CONVERTER/bin/python -m tests.support.convert_tuned MODELS/hf/SmolLM2-135M-Instruct OUTPUT
"""

import shutil
import sys
from pathlib import Path

DONE, DONE_ID = "<|done|>", 49152


def main(base, output):
    import torch
    import transformers

    from tests.support.convert_tiny import convert

    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_pretrained(base, num_hidden_layers=2)
    model.resize_token_embeddings(DONE_ID + 1, mean_resizing=False)
    old_eos = model.config.eos_token_id
    # Whether the new token is in the tokenizer, is its EOS, and is config.json's EOS.
    for name, (added, own_eos, config_eos) in {
        "right": (True, True, True),
        "generation-only": (True, False, False),
        "configs-only": (True, False, True),
        "base-tokenizer": (False, False, True),
    }.items():
        folder, tokenizer = Path(output, name), transformers.AutoTokenizer.from_pretrained(base)
        shutil.rmtree(folder, ignore_errors=True)
        if added:
            tokenizer.add_tokens([DONE], special_tokens=True)
            tokenizer.chat_template = tokenizer.chat_template.replace("<|im_end|>", DONE)
        if own_eos:
            tokenizer.eos_token = DONE
        model.config.eos_token_id = DONE_ID if config_eos else old_eos
        model.generation_config.eos_token_id = DONE_ID
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        convert(folder, "model.gguf")


if __name__ == "__main__":
    main(*sys.argv[1:])
