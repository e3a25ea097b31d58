#include <algorithm>

#include "base/names.h"
#include "models/hf/reader.h"

namespace ferry::models {
namespace {

bool suits(const Family& family, const FolderChoice& choice) { return !choice.for_gemma_cpp || gemma_cpp_runs(family); }

[[noreturn]] void refuse_architecture(const Config& config, const std::string& name, bool is_class,
                                      const FolderChoice& choice) {
  const std::string where = printable(config.where());
  if (name.empty())
    fail<UnsupportedError>("{}: it names no architecture, so nothing would run it; --raw moves the tensors as they are",
                           where);
  std::vector<std::string_view> known;
  for (const Family& family : all_families()) {
    NearestName nearest(first_code_points(name, 100));
    for (const std::string_view own : is_class ? family.classes : family.model_types) nearest.consider(own);
    if (suits(family, choice)) known.push_back(nearest.name());
  }
  if (choice.for_gemma_cpp) {
    fail<UnsupportedError>("{}: the architecture {} is none that gemma.cpp runs, which are {}", where, quote(name),
                           nearest_names(name, known));
  }
  fail<UnsupportedError>("{}: the architecture {} is unknown; the nearest that tensorferry translates are {}", where,
                         quote(name), nearest_names(name, known));
}

// Refuses a model with remote code, which replaces transformers' implementation and may compute anything.
void check_remote_code(const Config& config, const Family& family, const Context& context) {
  const Config classes = config.part("auto_map");
  for (const std::string_view key : {"AutoModelForCausalLM", "AutoModel"}) {
    const Json* name = classes.find(key);
    if (name == nullptr) continue;
    // The name may start with the repository that has the code, as in "org/model--modeling_x.XForCausalLM".
    const auto is_it = [&](std::string_view known) {
      return name->text == known || name->text.ends_with(fmt::format("--{}", known));
    };
    if (std::ranges::any_of(family.remote_code, is_it)) return;
    return inexact(context, "the config's auto_map names the model's own code, {}, and the output runs as a plain {}",
                   quote(name->text), family.classes[0]);
  }
}

}  // namespace

Config text_config_of(const Config& whole) {
  Config config = whole.part("text_config");
  config.add_defaults(whole.json());
  // The head belongs to the wrapper, so the wrapper's config may tie it too.
  if (whole.flag("tie_word_embeddings") == true) config.set("tie_word_embeddings", json_flag(true));
  return config;
}

const Family& family_of(const Config& whole, const FolderChoice& choice, const Context& context) {
  const Config config = text_config_of(whole);
  const std::span<const Json> classes = whole.list("architectures");
  const std::string type = text_of(config.find("model_type"));
  const auto first_that = [&](const auto& is_named) -> const Family* {
    for (const Family& family : all_families()) {
      // gemma.cpp has only one family for each model_type, whose keys then name what it cannot run.
      const bool takes_any = family.takes_config == nullptr || (choice.for_gemma_cpp && gemma_cpp_runs(family));
      if (is_named(family) && (takes_any || family.takes_config({config, family}))) return &family;
    }
    return nullptr;
  };
  const Family* by_type = first_that([&](const Family& one) { return std::ranges::count(one.model_types, type) != 0; });
  const Family* by_class = classes.empty() ? by_type : first_that([&](const Family& one) {
    return std::ranges::count(one.classes, trimmed(classes[0].text)) != 0;
  });
  // As in transformers, model_type wins over the model class that "architectures" names.
  const Family* found = by_type != nullptr ? by_type : by_class;
  if (by_class == nullptr || !suits(*found, choice))
    refuse_architecture(whole, classes.empty() ? type : classes[0].text, !classes.empty(), choice);
  if (by_type == nullptr && !type.empty()) {
    inexact(context, "the model_type {} is unknown, and may compute something else than a plain {}", quote(type),
            found->classes[0]);
  }
  check_remote_code(whole, *found, context);
  return *found;
}

}  // namespace ferry::models
