// Loads a projector beside a model, as llama.cpp's multimodal programs do, and runs neither.
//
// Each request is: projector, log file, model. The answer is 0 if the two go together.
#include <llama.h>
#include <mtmd.h>

enum { FIELDS = 3 };

static int run(char **field) {
    ggml_backend_dev_t no_devices[] = {NULL};
    struct llama_model_params loading = llama_model_default_params();
    loading.devices = no_devices;
    struct llama_model *model = llama_model_load_from_file(field[2], loading);
    if (!model) return 11;
    struct mtmd_context_params options = mtmd_context_params_default();
    options.use_gpu = options.warmup = false;
    options.n_threads = 1;
    return mtmd_init_from_file(field[0], model, options) ? 0 : 10;
}

#include "fork_server.h"
