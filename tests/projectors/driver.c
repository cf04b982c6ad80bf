// Loads a projector beside a model, and encodes a small image or a second of sound with it.
//
// TEXT_MODEL names the model. Each request is: projector, log file. The answer is 0 if all of that works.
#include <llama.h>
#include <mtmd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { FIELDS = 2, WIDTH = 40, HEIGHT = 40, SAMPLES = 16000, TIME_LIMIT = 20 };

static struct llama_model *model;

__attribute__((constructor)) static void load_model(void) {
    ggml_backend_dev_t no_devices[] = {NULL};
    struct llama_model_params loading = llama_model_default_params();
    loading.devices = no_devices;
    model = llama_model_load_from_file(getenv("TEXT_MODEL"), loading);
}

static int encode(mtmd_context *context, const mtmd_bitmap *bitmap) {
    struct mtmd_input_text text = {.text = mtmd_default_marker(), .parse_special = true};
#ifdef HAS_TEXT_LEN
    text.text_len = strlen(text.text);
#endif
    mtmd_input_chunks *chunks = mtmd_input_chunks_init();
    if (mtmd_tokenize(context, chunks, &text, &bitmap, 1)) return 12;
    for (size_t i = 0; i < mtmd_input_chunks_size(chunks); i++) {
        const mtmd_input_chunk *chunk = mtmd_input_chunks_get(chunks, i);
        if (mtmd_input_chunk_get_type(chunk) != MTMD_INPUT_CHUNK_TYPE_TEXT)
            return mtmd_encode_chunk(context, chunk) ? 12 : 0;
    }
    return 12;
}

static int run(char **field) {
    static unsigned char pixels[WIDTH * HEIGHT * 3];
    static float sound[SAMPLES];
    alarm(TIME_LIMIT);
    if (!model) return 11;
    struct mtmd_context_params options = mtmd_context_params_default();
    options.use_gpu = false;
    options.n_threads = 1;
    options.image_min_tokens = 4;
    options.image_max_tokens = 16;
    mtmd_context *context = mtmd_init_from_file(field[0], model, options);
    if (!context) return 10;
    bool sees = mtmd_support_vision(context), hears = mtmd_support_audio(context);
    int status = sees || hears ? 0 : 10;
    if (sees) status = encode(context, mtmd_bitmap_init(WIDTH, HEIGHT, pixels));
    if (hears && !status) status = encode(context, mtmd_bitmap_init_from_audio(SAMPLES, sound));
    return status;
}

#include "../support/fork_server.h"
