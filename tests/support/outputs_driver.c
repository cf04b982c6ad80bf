// Writes what llama.cpp makes of an input, one forked child for each request.
//
// Reads one request a line, with tabs between the fields: model, log file, input, output, and
//   "ids"      for texts that each end in NUL. Writes two lines of ids for each: without the
//              tokens that llama.cpp adds, and with them.
//   a LoRA     for 32-bit token ids. Writes the logits at each position, as 32-bit floats.
#include <llama.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FIELDS = 5, MAX_BYTES = 1 << 16, FAILED = 10 };

static int write_ids(const struct llama_vocab *vocab, const char *texts, int size, FILE *out) {
    static llama_token ids[4 * MAX_BYTES];
    for (const char *text = texts; text < texts + size; text += strlen(text) + 1) {
        for (int added = 0; added < 2; added++) {
            int count = llama_tokenize(vocab, text, strlen(text), ids, 4 * MAX_BYTES, added, true);
            for (int i = 0; i < count; i++) fprintf(out, "%d ", ids[i]);
            fputc('\n', out);
            fflush(out);  // the next text may abort
        }
    }
    return 0;
}

static int write_logits(struct llama_model *model, const char *lora, llama_token *ids, int count,
                        FILE *out) {
    struct llama_context_params options = llama_context_default_params();
    options.n_ctx = 64;
    options.n_threads = options.n_threads_batch = 1;
    struct llama_context *context = llama_init_from_model(model, options);
    struct llama_adapter_lora *adapter = llama_adapter_lora_init(model, lora);
    float scale = 1;
    if (!context || !adapter || llama_set_adapters_lora(context, &adapter, 1, &scale)) return FAILED;
    for (int i = 0; i < count; i++) {
        if (llama_decode(context, llama_batch_get_one(ids + i, 1))) return FAILED;
        int size = llama_vocab_n_tokens(llama_model_get_vocab(model));
        fwrite(llama_get_logits_ith(context, -1), sizeof(float), size, out);
    }
    return fclose(out);
}

static int run(char **field) {
    static llama_token input[MAX_BYTES];
    ggml_backend_dev_t no_devices[] = {NULL};
    struct llama_model_params loading = llama_model_default_params();
    loading.devices = no_devices;
    loading.vocab_only = !strcmp(field[4], "ids");
    FILE *in = fopen(field[2], "rb"), *out = fopen(field[3], "wb");
    struct llama_model *model = llama_model_load_from_file(field[0], loading);
    if (!model || !in || !out) return FAILED;
    int size = fread(input, 1, MAX_BYTES, in);
    if (loading.vocab_only) return write_ids(llama_model_get_vocab(model), (char *)input, size, out);
    return write_logits(model, field[4], input, size / sizeof(llama_token), out);
}

#include "fork_server.h"
