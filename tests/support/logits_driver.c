// Runs token ids through llama.cpp as `diff --run` does: on the CPU, with an F32 cache and no flash
// attention. It saves the start of a process for each model.
//
// The fields of a request: model, log file, kind of output, file of ids, file for the output.
// The ids are int32, and the output is float32, with a row for each id or one row of scores.
#include <llama.h>
#include <stdio.h>
#include <string.h>

enum { FIELDS = 5, MAX_TOKENS = 256, NOT_LOADED = 10, NO_CONTEXT = 11, NOT_RUN = 12 };

static int run(char **field) {
    bool scores = !strcmp(field[2], "scores"), embeds = scores || !strcmp(field[2], "embeddings");
    struct llama_batch batch = llama_batch_init(MAX_TOKENS, 0, 1);
    batch.n_tokens = fread(batch.token, sizeof(llama_token), MAX_TOKENS, fopen(field[3], "rb"));
    for (int i = 0; i < batch.n_tokens; i++) {
        batch.pos[i] = i;
        batch.seq_id[i][0] = 0;
        batch.n_seq_id[i] = batch.logits[i] = 1;
    }

    ggml_backend_dev_t no_devices[] = {NULL};
    struct llama_model_params loading = llama_model_default_params();
    loading.devices = no_devices;
    struct llama_model *model = llama_model_load_from_file(field[0], loading);
    if (!model) return NOT_LOADED;
    struct llama_context_params options = llama_context_default_params();
    options.n_ctx = options.n_batch = options.n_ubatch = MAX_TOKENS;
    options.n_threads = options.n_threads_batch = 1;
    options.type_k = options.type_v = GGML_TYPE_F32;
    options.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    options.embeddings = embeds;
    options.pooling_type = scores ? LLAMA_POOLING_TYPE_RANK : LLAMA_POOLING_TYPE_NONE;
    struct llama_context *context = llama_init_from_model(model, options);
    if (!context) return NO_CONTEXT;

    bool encodes = llama_model_has_encoder(model);
    if (encodes && llama_encode(context, batch)) return NOT_RUN;
    if (!(encodes && embeds) && llama_decode(context, batch)) return NOT_RUN;

    int width = scores   ? (int)llama_model_n_cls_out(model)
                : embeds ? llama_model_n_embd(model)
                         : llama_vocab_n_tokens(llama_model_get_vocab(model));
    FILE *output = fopen(field[4], "wb");
    for (int i = 0; i < (scores ? 1 : batch.n_tokens); i++) {
        const float *row = scores   ? llama_get_embeddings_seq(context, 0)
                           : embeds ? llama_get_embeddings_ith(context, i)
                                    : llama_get_logits_ith(context, i);
        if (!row) return NOT_RUN;
        fwrite(row, sizeof *row, width, output);
    }
    return fclose(output);
}

#include "fork_server.h"
