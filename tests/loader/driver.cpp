// Puts questions to libllama, each in a forked child, and reports what its loader asks for.
//
// A request is one line with tabs between its fields: question, log file, model, context, sequences,
// the cache's type id, whether to use flash attention, and the model that this one drafts for or -.
// The answer is the child's exit status (see `outcome`), or minus its signal. Lines of the log that
// begin with @ are data.
//
// The program defines some of the library's own symbols, and so sees the calls to them. builds.py
// finds their mangled names in each build and writes them to hooks.inc.
#include <dlfcn.h>
#include <gguf.h>
#include <llama.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <initializer_list>
#include <string>
#include <utility>
#include <vector>

enum outcome { SOUND = 0, NOT_LOADED = 10, NO_CONTEXT = 11, NOT_RUN = 12, NOT_FINITE = 13 };
enum { NOT_REQUIRED = 1, SKIP = 4 };  // flags of llama_model_loader::create_tensor
enum { FIELDS = 8, CPU_SECONDS = 10 };

struct LLM_TN_IMPL {
    std::string str() const;
};
enum llm_arch : int {};
const char *llm_arch_name(llm_arch);

#define SAY(format, ...) fprintf(stderr, "\n@" format "\n", ##__VA_ARGS__)

// Every hooked function takes only integers and pointers, so one signature passes them all on.
typedef intptr_t word;
#define WORDS word a, word b, word c, word d, word e, word f, word g, word h, word i, word j
#define PASS a, b, c, d, e, f, g, h, i, j
#define HOOK(id, symbol, body)                                                   \
    extern "C" word hook##id(WORDS) asm(symbol);                                 \
    static word (*real##id)(WORDS) = (word(*)(WORDS))dlsym(RTLD_NEXT, symbol);   \
    word hook##id(WORDS) {                                                       \
        word argument[] = {PASS};                                                \
        body;                                                                    \
        return real##id(PASS);                                                   \
    }

static gguf_context *surveyed;  // the file, during a survey
static bool measuring;          // whether the caches are being made, and are wanted

// The outermost call that is reading a key.
struct Reading {
    static inline Reading *current;
    const char *type;
    bool required;
    Reading(const char *type, word required) : type(type), required(required & 0xff) {
        if (!current) current = this;
    }
    ~Reading() {
        if (current == this) current = nullptr;
    }
};

static void note_key(const char *name) {
    Reading *reading = Reading::current;
    SAY("key %s %s %d", name, reading ? reading->type : "raw", reading && reading->required);
}

// A survey makes up each required tensor, so that the loader goes on to name all the others.
static word offer_tensor(word *argument) {
    static ggml_context *context = ggml_init({1 << 24, nullptr, true});
    std::string name = ((LLM_TN_IMPL *)argument[0])->str(), dims;
    int flags = argument[2], rank = 0;
    int64_t ne[GGML_MAX_DIMS] = {1, 1, 1, 1};
    for (int64_t length : *(std::initializer_list<int64_t> *)argument[1]) {
        dims += " " + std::to_string(length);
        ne[rank++] = length < 0 ? 0 : length;
    }
    SAY("tensor %s %d%s", name.c_str(), flags, dims.c_str());
    bool absent = gguf_find_tensor(surveyed, name.c_str()) < 0;
    if (flags & SKIP || (flags & NOT_REQUIRED && absent)) return 0;
    return (word)ggml_set_name(ggml_new_tensor(context, GGML_TYPE_F32, 4, ne), name.c_str());
}

static void note_caches(ggml_context *context) {
    for (auto *t = ggml_get_first_tensor(context); t; t = ggml_get_next_tensor(context, t)) {
        if (!t->view_src) SAY("cache %zu %ld %s", ggml_nbytes(t), (long)t->ne[1], t->name);
    }
}

#define READS_KEY(id, symbol, type, last) HOOK(id, symbol, Reading reading(type, argument[last]))
#define MAKES_TENSOR(id, symbol, last) \
    HOOK(id, symbol, if (surveyed) return offer_tensor(argument + last - 2))
#define SEEKS_TENSOR(id, symbol) HOOK(id, symbol, if (surveyed) SAY("sought %s", (char *)b))
#define HAS_ALL_TENSORS(id, symbol) HOOK(id, symbol, if (surveyed) _exit(SOUND))
#include "hooks.inc"
HOOK(_key, "gguf_find_key", if (surveyed) note_key((char *)b))
HOOK(_cache, "ggml_backend_alloc_ctx_tensors_from_buft", if (measuring) note_caches((ggml_context *)a))

static float real(const ggml_tensor *node, int index) {
    float value;
    memcpy(&value, node->op_params + index, sizeof value);
    return value;
}

// A node may be unnamed, so its block is that of the nearest named node that feeds it.
static int block_of(const ggml_tensor *node) {
    for (int block; node; node = node->src[0]) {
        const char *dash = strrchr(node->name, '-');
        if (dash && sscanf(dash, "-%d", &block) == 1) return block;
        if (sscanf(node->name, "blk.%d.", &block) == 1) return block;
        if (node->op == GGML_OP_MUL_MAT && sscanf(node->src[0]->name, "blk.%d.", &block) == 1) {
            return block;
        }
    }
    return -1;
}

static bool watch(ggml_tensor *node, bool ask, void *) {
    const int32_t *p = node->op_params;
    if (node->op == GGML_OP_ROPE) {
        SAY("rope %d %s %d %d %d %.7g %.7g %.7g %.7g %.7g %.7g %d %d %d %d", block_of(node),
            node->src[2] ? node->src[2]->name : "-", p[1], p[2], p[4], real(node, 5), real(node, 6),
            real(node, 7), real(node, 8), real(node, 9), real(node, 10), p[11], p[12], p[13], p[14]);
        std::string positions;
        for (int i = 0; i < node->src[1]->ne[0] && node->src[1]->op == GGML_OP_NONE; i++) {
            positions += " " + std::to_string(((int32_t *)node->src[1]->data)[i]);
        }
        SAY("positions%s", positions.c_str());
    }
    if (node->op == GGML_OP_FLASH_ATTN_EXT || (node->op == GGML_OP_SOFT_MAX && node->src[1])) {
        SAY("attention %.7g %.7g", real(node, 0), real(node, 1));
    }
    if (node->op == GGML_OP_GET_ROWS) SAY("table %s", node->src[0]->name);
    return !ask;
}

// A logit of minus infinity only rules its token out.
static outcome finite(const float *values, int count) {
    if (!values) return NOT_RUN;
    int excluded = 0;
    for (int i = 0; i < count; i++) {
        if (values[i] == -INFINITY) excluded++;
        else if (!isfinite(values[i])) return NOT_FINITE;
    }
    return excluded < count ? SOUND : NOT_FINITE;
}

static outcome run(llama_model *model, llama_context *context) {
    llama_token tokens[] = {3, 4, 5};
    llama_batch prompt = llama_batch_get_one(tokens, 3);
    char name[64] = "";
    llama_model_meta_val_str(model, "general.architecture", name, sizeof name);
    if (!strcmp(name, "clef") || !strcmp(name, "vllm-decision2")) {
        // The first row of the output is a score. The others are padding, and there are no logits.
        llama_set_embeddings(context, true);
        auto compute = llama_get_memory(context) ? llama_decode : llama_encode;
        return compute(context, prompt) ? NOT_RUN : finite(llama_get_embeddings(context), 1);
    }
    bool keeps_nothing = !llama_get_memory(context) && !llama_model_is_diffusion(model);
    if (!llama_model_has_decoder(model) || keeps_nothing) {
        llama_set_embeddings(context, true);
        if (llama_encode(context, prompt)) return NOT_RUN;
        bool pooled = llama_pooling_type(context) != LLAMA_POOLING_TYPE_NONE;
        return finite(pooled ? llama_get_embeddings_seq(context, 0)
                             : llama_get_embeddings_ith(context, -1), 1);
    }
    if (llama_model_has_encoder(model) && llama_encode(context, prompt)) return NOT_RUN;
    if (llama_decode(context, prompt)) return NOT_RUN;
    if (llama_decode(context, llama_batch_get_one(tokens, 1))) return NOT_RUN;
    int count = llama_vocab_n_tokens(llama_model_get_vocab(model));
    return finite(llama_get_logits_ith(context, -1), count);
}

#ifdef RUNS_DRAFTS
// A draft model runs beside its target, and may take that model's hidden states with the tokens.
static outcome run_draft(llama_model *model, llama_context_params options, const char *target,
                         llama_model_params loading) {
    bool wanted = std::exchange(measuring, false);
    llama_model *other = llama_model_load_from_file(target, loading);
    llama_context_params unwatched = options;
    unwatched.cb_eval = nullptr;
    options.ctx_other = llama_init_from_model(other, unwatched);
    measuring = wanted;
    // One with an encoder makes its own states from the target's; the other kind takes them as is.
    bool encodes = llama_model_has_encoder(model);
    if (!encodes) options.ctx_type = LLAMA_CONTEXT_TYPE_MTP;
    llama_context *context = llama_init_from_model(model, options);
    measuring = false;
    if (!context) return NO_CONTEXT;
    if (run(other, options.ctx_other)) return NOT_RUN;
    std::vector<float> states(1 << 16, 0.02f);
    llama_batch features = {3, nullptr, states.data()};
    if (encodes && llama_encode(context, features)) return NOT_RUN;
    llama_embd state = {states.data(), 1, (size_t)llama_model_n_embd_out(model)};
    llama_batch_ext *batch = llama_batch_ext_init(context);
    for (llama_pos position = 4; position < 7; position++) {
        int index = llama_batch_ext_add_token(batch, 0, position);
        llama_batch_ext_set_pos(batch, index, &position);
        llama_batch_ext_set_output_logits(batch, index, true);
        llama_batch_ext_set_embd_state(batch, index, state);
    }
    if (llama_process(context, LLAMA_PROCESS_TYPE_DECODE, batch)) return NOT_RUN;
    int count = llama_vocab_n_tokens(llama_model_get_vocab(model));
    return finite(llama_get_logits_ith(context, -1), count);
}
#else
static outcome run_draft(...) { return NOT_RUN; }
#endif

static outcome list_names() {
    for (int id = 0; !strstr(llm_arch_name(llm_arch(id)), "unknown"); id++) {
        SAY("architecture %s", llm_arch_name(llm_arch(id)));
    }
    for (int id = 0; id < GGML_TYPE_COUNT; id++) {
        ggml_type type = ggml_type(id);
        if (!ggml_blck_size(type)) continue;
        SAY("type %d %s %ld %zu", id, ggml_type_name(type), (long)ggml_blck_size(type),
            ggml_type_size(type));
    }
    SAY("limit sequences %zu", llama_max_parallel_sequences());
    SAY("limit dims %d", GGML_MAX_DIMS);
    SAY("limit name %d", GGML_MAX_NAME);
    return SOUND;
}

// libmtmd is optional and may come without its header, so its settings are passed on unread.
static outcome load_projector(const char *path, llama_model *model) {
    struct Settings {
        word unread[64];
    };
    void *library = dlopen("libmtmd.so", RTLD_NOW);
    auto defaults = (Settings(*)())dlsym(library, "mtmd_context_params_default");
    auto load = (void *(*)(const char *, llama_model *, Settings))dlsym(library, "mtmd_init_from_file");
    return load(path, model, defaults()) ? SOUND : NOT_LOADED;
}

// names: the build's lists. survey: the keys and tensors that the loader asks for.
// vocabulary, run: whether it gets that far. measure: run, and report caches and positions.
// projector: load a file that is a vocabulary and a projector at once.
static outcome answer(const std::string &question, const char *path, int cells, int sequences,
                      ggml_type cache_type, bool flash, const std::string &target) {
    if (question == "names") return list_names();
    if (question == "survey") surveyed = gguf_init_from_file(path, {true, nullptr});
    ggml_backend_dev_t no_devices[] = {nullptr};
    llama_model_params loading = llama_model_default_params();
    loading.devices = no_devices;
    loading.vocab_only = question == "vocabulary" || question == "projector";
    llama_model *model = llama_model_load_from_file(path, loading);
    if (!model) return NOT_LOADED;
    if (question == "projector") return load_projector(path, model);
    if (loading.vocab_only) return SOUND;

    llama_context_params options = llama_context_default_params();
    options.n_ctx = cells * sequences;
    options.n_seq_max = sequences;
    options.type_k = options.type_v = cache_type;
    options.n_threads = options.n_threads_batch = 1;
    options.swa_full = false;  // as on llama.cpp's command line
    if (!flash) options.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    if (question == "measure") {
        SAY("pairing %d", llama_model_rope_type(model));
        options.cb_eval = watch;
        measuring = true;
    } else {
        options.n_batch = options.n_ubatch = 32;
        // What "auto" comes to on a CPU, without the graph that it builds to find out.
        if (flash) options.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_ENABLED;
    }
    if (target != "-") {
        return run_draft(model, options, target.c_str(), loading);
    }
    llama_context *context = llama_init_from_model(model, options);
    measuring = false;
    return context ? run(model, context) : NO_CONTEXT;
}

static void log_errors(ggml_log_level level, const char *text, void *) {
    if (level == GGML_LOG_LEVEL_ERROR) fputs(text, stderr);
}

int main() {
    llama_log_set(log_errors, nullptr);
    llama_backend_init();
    char line[16384];
    while (fgets(line, sizeof line, stdin)) {
        char *field[FIELDS];
        for (int i = 0; i < FIELDS; i++) field[i] = strtok(i ? nullptr : line, "\t\n");
        pid_t child = fork();
        if (child == 0) {
            // A mutated size can ask for any amount of memory or time.
            rlimit memory{2ul << 30, 2ul << 30}, time{CPU_SECONDS, CPU_SECONDS}, core{0, 0};
            setrlimit(RLIMIT_DATA, &memory);
            setrlimit(RLIMIT_CPU, &time);
            setrlimit(RLIMIT_CORE, &core);
            if (!freopen(field[1], "w", stderr)) abort();
            setvbuf(stderr, nullptr, _IOLBF, 0);
            dup2(STDERR_FILENO, STDOUT_FILENO);
            auto cache_type = ggml_type(atoi(field[5]));
            _exit(answer(field[0], field[2], atoi(field[3]), atoi(field[4]), cache_type,
                         atoi(field[6]), field[7]));
        }
        int status;
        waitpid(child, &status, 0);
        printf("%d\n", WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status));
        fflush(stdout);
    }
}
