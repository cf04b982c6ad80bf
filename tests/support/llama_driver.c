// Loads models in llama.cpp and runs a few tokens, one forked child for each.
//
// Reads one request a line, with tabs between the fields:
//   model, log file, context, cache type, sequences, LoRA adapter or "-", vocabulary only (0 or 1)
// and answers with the child's exit status (see `enum outcome`), or minus its signal.
#include <llama.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum outcome { SOUND = 0, NOT_LOADED = 10, NO_CONTEXT = 11, NOT_RUN = 12, NOT_FINITE = 13 };
enum { FIELDS = 7, MAX_TOKENS = 32 };

static bool all_finite(const float *values, int count) {
    for (int i = 0; i < count; i++) {
        if (!isfinite(values[i])) return false;
    }
    return true;
}

static enum ggml_type type_named(const char *name) {
    for (int type = 0; type < GGML_TYPE_COUNT; type++) {
        const char *known = ggml_type_name(type);
        if (known && !strcmp(known, name)) return type;
    }
    abort();
}

static int prompt(const struct llama_vocab *vocab, llama_token *tokens) {
    if (llama_vocab_type(vocab) == LLAMA_VOCAB_TYPE_NONE) {
        for (int i = 0; i < 4; i++) tokens[i] = i;
        return 4;
    }
    const char *text = "ab a\nb";
    return llama_tokenize(vocab, text, strlen(text), tokens, MAX_TOKENS, true, true);
}

static enum outcome embed(struct llama_context *context, llama_token *tokens, int count) {
    if (llama_encode(context, llama_batch_get_one(tokens, count))) return NOT_RUN;
    const struct llama_model *model = llama_get_model(context);
    enum llama_pooling_type pooling = llama_pooling_type(context);
    const float *output = pooling == LLAMA_POOLING_TYPE_NONE ? llama_get_embeddings_ith(context, -1)
                                                             : llama_get_embeddings_seq(context, 0);
    if (!output) return NOT_RUN;
    int width = pooling == LLAMA_POOLING_TYPE_RANK ? 1 : llama_model_n_embd(model);
    return all_finite(output, width) ? SOUND : NOT_FINITE;
}

static enum outcome generate(struct llama_context *context, llama_token *tokens, int count) {
    const struct llama_model *model = llama_get_model(context);
    const struct llama_vocab *vocab = llama_model_get_vocab(model);
    if (llama_model_has_encoder(model)) {
        if (llama_encode(context, llama_batch_get_one(tokens, count))) return NOT_RUN;
        tokens[0] = llama_model_decoder_start_token(model);
        if (tokens[0] == LLAMA_TOKEN_NULL) tokens[0] = llama_vocab_bos(vocab);
        count = 1;
    }
    for (int step = 0; step < 3; step++, count = 1, tokens[0] = step) {
        if (llama_decode(context, llama_batch_get_one(tokens, count))) return NOT_RUN;
        const float *logits = llama_get_logits_ith(context, -1);
        if (!logits) return NOT_RUN;
        if (!all_finite(logits, llama_vocab_n_tokens(vocab))) return NOT_FINITE;
    }
    return SOUND;
}

static bool only_embeds(const struct llama_model *model) {
    char architecture[64] = "";
    llama_model_meta_val_str(model, "general.architecture", architecture, sizeof architecture);
    return !llama_model_has_decoder(model) || strstr(architecture, "bert");
}

static enum outcome run(char **field) {
    ggml_backend_dev_t no_devices[] = {NULL};
    struct llama_model_params loading = llama_model_default_params();
    loading.devices = no_devices;
    loading.vocab_only = atoi(field[6]);
    struct llama_model *model = llama_model_load_from_file(field[0], loading);
    if (!model) return NOT_LOADED;
    llama_token tokens[MAX_TOKENS];
    int count = prompt(llama_model_get_vocab(model), tokens);
    if (count <= 0) return NOT_RUN;
    if (loading.vocab_only) return SOUND;

    struct llama_context_params options = llama_context_default_params();
    options.n_ctx = atoi(field[2]);
    options.type_k = options.type_v = type_named(field[3]);
    options.n_seq_max = atoi(field[4]);
    options.n_threads = options.n_threads_batch = 1;
    options.swa_full = false;  // as on llama.cpp's command line
    options.embeddings = only_embeds(model);
    struct llama_context *context = llama_init_from_model(model, options);
    if (!context) return NO_CONTEXT;
    if (strcmp(field[5], "-")) {
        struct llama_adapter_lora *adapter = llama_adapter_lora_init(model, field[5]);
        float scale = 1;
        if (!adapter || llama_set_adapters_lora(context, &adapter, 1, &scale)) return NOT_LOADED;
    }
    return options.embeddings ? embed(context, tokens, count) : generate(context, tokens, count);
}

#include "fork_server.h"
