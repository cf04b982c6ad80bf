// Asks llama.cpp's template engine, in libllama-common, which ships without its headers.
//
// Each request is a word and a template, each ended by a zero byte. The answer is "ok" or "error",
// and a text, ended likewise.
#include <functional>
#include <iostream>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "llama.h"

using std::string;
struct common_chat_templates;
void common_chat_templates_free(common_chat_templates *);
struct Free {
    void operator()(common_chat_templates *t) { common_chat_templates_free(t); }
};
std::unique_ptr<common_chat_templates, Free> common_chat_templates_init(
    const llama_model *, const string &, const string &, const string &);
string common_chat_format_example(const common_chat_templates *, bool,
                                  const std::map<string, string> &);

namespace jinja {
using Table = std::map<string, std::function<void()>>;
const Table &global_builtins();
#define TYPE(name) struct value_##name##_t { const Table &get_builtins() const; };
TYPE(int) TYPE(float) TYPE(bool) TYPE(string) TYPE(array) TYPE(object) TYPE(none) TYPE(undefined)
}

string names(const string &table, const jinja::Table &entries) {
    string line = table;
    for (const auto &entry : entries) line += " " + entry.first;
    return line + "\n";
}

string tables() {
    std::vector<const char *> built_in(llama_chat_builtin_templates(nullptr, 0));
    llama_chat_builtin_templates(built_in.data(), built_in.size());
    string line = "templates";
    for (auto name : built_in) line += string(" ") + name;
#define OF(name) names(#name, jinja::value_##name##_t().get_builtins())
    return line + "\n" + names("global", jinja::global_builtins()) + OF(int) + OF(float) + OF(bool) +
           OF(string) + OF(array) + OF(object) + OF(none) + OF(undefined);
}

string answer(const string &request, const string &source) {
    if (request == "tables") return tables();
    auto templates = common_chat_templates_init(nullptr, source, "<s>", "</s>");
    if (request == "parse") return "";
    return common_chat_format_example(templates.get(), request == "jinja", {});
}

int main() {
    string request, source;
    while (getline(std::cin, request, '\0') && getline(std::cin, source, '\0')) {
        try {
            string text = answer(request, source);
            std::cout << "ok" << '\0' << text << '\0' << std::flush;
        } catch (const std::exception &error) {
            std::cout << "error" << '\0' << error.what() << '\0' << std::flush;
        } catch (...) {
            std::cout << "error" << '\0' << '\0' << std::flush;
        }
    }
}
