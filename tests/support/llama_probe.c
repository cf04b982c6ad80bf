// Shows what llama.cpp does with a model: its log, and the position operations of its graph.
//
// Reads one request a line, with tabs between the fields:
//   model, log file, context, cache type, sequences, whether to run two tokens (0 or 1)
// and answers with 0 if all went well. A file with no tensors gets them made up, as zeros, so any
// architecture can be asked about from its keys alone.
#include <gguf.h>
#include <llama.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FIELDS = 6 };

static float real(const struct ggml_tensor *node, int index) {
    float value;
    memcpy(&value, node->op_params + index, sizeof value);
    return value;
}

// A node may be unnamed, so its layer is that of the nearest named node that feeds it.
static int layer_of(const struct ggml_tensor *node) {
    for (int layer; node; node = node->src[0]) {
        const char *dash = strrchr(node->name, '-');
        if (dash && sscanf(dash, "-%d", &layer) == 1) return layer;
        if (sscanf(node->name, "blk.%d.", &layer) == 1) return layer;
    }
    return -1;
}

static bool watch(struct ggml_tensor *node, bool ask, void *unused) {
    const int32_t *p = node->op_params;
    if (node->op == GGML_OP_ROPE) {
        fprintf(stderr, "\n@rope %d %s %d %d %d", layer_of(node),
                node->src[2] ? node->src[2]->name : "-", p[1], p[2], p[4]);
        for (int i = 5; i <= 10; i++) fprintf(stderr, " %.9g", real(node, i));
        fprintf(stderr, " %d %d %d %d\n", p[11], p[12], p[13], p[14]);
        const int32_t *positions = node->src[1]->data;
        fputs("@positions", stderr);
        for (int i = 0; i < node->src[1]->ne[0]; i++) fprintf(stderr, " %d", positions[i]);
        fputs("\n", stderr);
    }
    if (node->op == GGML_OP_FLASH_ATTN_EXT || (node->op == GGML_OP_SOFT_MAX && node->src[1])) {
        fprintf(stderr, "\n@attention %.9g %.9g\n", real(node, 0), real(node, 1));
    }
    if (node->op == GGML_OP_GET_ROWS) fprintf(stderr, "\n@table %s\n", node->src[0]->name);
    return !ask;
}

static void zeros(struct ggml_tensor *tensor, void *unused) {
    ggml_backend_tensor_memset(tensor, 0, 0, ggml_nbytes(tensor));
}

static int run(char **field) {
    ggml_backend_dev_t no_devices[] = {NULL};
    struct llama_model_params loading = llama_model_default_params();
    loading.devices = no_devices;
    struct gguf_context *keys = gguf_init_from_file(field[0], (struct gguf_init_params){true, NULL});
    struct llama_model *model = gguf_get_n_tensors(keys)
                                    ? llama_model_load_from_file(field[0], loading)
                                    : llama_model_init_from_user(keys, zeros, NULL, loading);
    if (!model) return 1;
    fprintf(stderr, "\n@pairing %d\n", llama_model_rope_type(model));

    struct llama_context_params options = llama_context_default_params();
    options.n_ctx = atoi(field[2]);
    for (int type = 0; type < GGML_TYPE_COUNT; type++) {
        const char *name = ggml_type_name(type);
        if (name && !strcmp(name, field[3])) options.type_k = options.type_v = type;
    }
    options.n_seq_max = atoi(field[4]);
    options.n_threads = options.n_threads_batch = 1;
    options.swa_full = false;  // as on llama.cpp's command line
    options.cb_eval = watch;
    struct llama_context *context = llama_init_from_model(model, options);
    if (!context) return 2;
    if (!atoi(field[5])) return 0;
    llama_token tokens[] = {1, 1};
    struct llama_batch batch = llama_batch_get_one(tokens, 2);
    return (llama_model_has_encoder(model) ? llama_encode : llama_decode)(context, batch) ? 3 : 0;
}

#include "fork_server.h"
