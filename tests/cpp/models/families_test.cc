// What must hold for every family, at its real sizes. No value is read, so the tensors are placeholders.
#include <map>

#include "models/decoder.h"
#include "support.h"
#include "tensor/data.h"

namespace ferry::test {
namespace {

using models::Family;
using models::Model;

const Limits kAnyLimits;
const WarningHandler kNoWarnings;
// Some families' defaults are a variant that llama.cpp cannot run, which does not matter here.
const models::Context kLenient{"the model", kAnyLimits, kNoWarnings, true};

Model with_placeholders(const Family& family, std::string_view config) {
  Model model(family, Config(parse_json(config, "config.json", {}), "config.json"));
  models::Keys(model, kLenient, true).map_all();
  model.weights = list_weights(family, model.config, {}, family.body).weights;
  for (models::Weight& weight : model.weights) {
    for (const auto& [name, shape] : weight.folder)
      weight.tensors.emplace_back(name, computed_data(shape, DType::kF32, nullptr));
  }
  return model;
}

std::map<std::string, Shape> gguf_shapes_of(const Model& model) {
  std::map<std::string, Shape> shapes;
  for (const models::Weight& weight : model.weights) {
    for (const Tensor& tensor : weight.to_gguf()) EXPECT_TRUE(shapes.emplace(tensor.name(), tensor.shape()).second);
  }
  return shapes;
}

// Returns the config of a model that has its family's defaults, where transformers' defaults alone make no model.
std::string_view config_for(const Family& family) {
  if (family.model_type() == "granitemoehybrid" && family.architecture != "granitehybrid") {
    return family.architecture == "granite"
               ? R"({"num_hidden_layers": 1, "layer_types": ["attention"], "num_local_experts": 0})"
               : R"({"num_hidden_layers": 1, "layer_types": ["attention"]})";
  }
  const std::map<std::string_view, std::string_view> configs = {
      {"deepseek2", R"({"num_experts_per_tok": 4})"},
      {"glm4moe", R"({"head_dim": 128})"},
      {"nemotron_h", R"({"hybrid_override_pattern": "M-*-"})"},
      {"nemotron_h_moe", R"({"hybrid_override_pattern": "ME*E"})"},
  };
  const auto found = configs.find(family.architecture);
  return found != configs.end() ? found->second : "{}";
}

void expect_to_read_its_gguf(const Family& family) {
  const Model model = with_placeholders(family, config_for(family));
  const Model back = models::read_gguf(models::write_gguf(model, kLenient), kLenient);
  EXPECT_EQ(back.family->architecture, family.architecture);
  EXPECT_EQ(gguf_shapes_of(back), gguf_shapes_of(model));
  Json config = back.config.stated();
  TensorList no_tensors;
  if (back.family->finish_folder != nullptr) back.family->finish_folder(no_tensors, config);
  const Model again = with_placeholders(*back.family, config.dump());
  for (const auto& [key, value] : model.keys) EXPECT_EQ(again.keys.at(key).to_json(), value.to_json()) << key;
}

TEST(Families, ReadTheGgufsThatTheyWrite) {
  size_t tested = 0;
  for (const Family& family : models::all_families()) {
    SCOPED_TRACE(fmt::format("{} as {}", family.model_type(), family.architecture));
    const Config config(parse_json(config_for(family), "config.json", {}), "config.json");
    if (family.takes_config != nullptr && !family.takes_config({config, family})) continue;
    EXPECT_NO_THROW(expect_to_read_its_gguf(family));
    ++tested;
  }
  EXPECT_GT(tested, models::all_families().size() * 3 / 4);
}

}  // namespace
}  // namespace ferry::test
