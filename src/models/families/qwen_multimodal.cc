// The two runtimes interleave alike until a coordinate has had its share of pairs. transformers then turns the pairs
// that are left over by the time, and llama.cpp by a fourth coordinate, which is 0 in a text. In the released Qwen3-VL
// that affects two pairs, which turn so slowly that it makes no difference. Faster ones get other sections in GGUF.
#include "models/families/qwen_multimodal.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "models/rope_keys.h"

namespace ferry::models::qwen {
namespace {

using Sections = std::vector<int32_t>;
constexpr std::string_view kSection = "mrope_section";
constexpr std::string_view kSectionsKey = "rope.dimension_sections";

// The angle, in radians per position, below which it does not matter how a pair is turned. A picture spans far fewer
// positions than a text.
constexpr double kSlowInText = 1e-5;
constexpr double kSlowInPicture = 1e-3;

constexpr uint64_t kTime = 0;
constexpr uint64_t kFourthCoordinate = 3;

uint64_t sum_of(const Sections& sections) { return std::accumulate(sections.begin(), sections.end(), uint64_t{0}); }

uint64_t interleaved_coordinate(const Sections& sections, uint64_t pair, uint64_t left_over) {
  return std::cmp_less(pair / 3, sections[pair % 3]) ? pair % 3 : left_over;
}

// llama.cpp starts again after as many pairs as the sections add up to.
uint64_t coordinate_in_llama_cpp(const Sections& sections, uint64_t pair) {
  const uint64_t period = sum_of(sections);
  return period == 0 ? kFourthCoordinate : interleaved_coordinate(sections, pair % period, kFourthCoordinate);
}

double frequency_of(uint64_t pair, uint64_t dims, float theta) {
  return std::pow(double{theta}, -2 * static_cast<double>(pair) / static_cast<double>(dims));
}

bool llama_cpp_rotates_all(const Sections& sections, uint64_t dims, float theta) {
  for (uint64_t pair = 0; pair < dims / 2; ++pair) {
    if (coordinate_in_llama_cpp(sections, pair) == kFourthCoordinate && frequency_of(pair, dims, theta) > kSlowInText)
      return false;
  }
  return true;
}

Sections sections_in(const Hyperparameters& config) {
  const Config parameters = rope_parameters(config);
  const Config& holder = parameters.find(kSection) != nullptr ? parameters : config.all();
  Sections sections;
  for (const Json& item : holder.list(kSection)) {
    const uint64_t size = item.as_unsigned().value_or(UINT64_MAX);
    if (size > INT32_MAX) holder.refuse(kSection, "a list of counts");
    sections.push_back(static_cast<int32_t>(size));
  }
  return sections;
}

// Qwen2-VL's configs name a RoPE without scaling "mrope".
void rename_unscaled_rope(Hyperparameters& config) {
  for (const std::string_view key : {"rope_scaling", "rope_parameters"}) {
    Config parameters = config.all().part(key);
    if (rope_type(parameters) != "mrope") continue;
    parameters.set("rope_type", json_text("default"));
    config.set(key, parameters.json());
  }
}

void sections_to_gguf(Keys& keys, uint64_t dims, float theta, MRope layout) {
  const Hyperparameters& config = keys.config();
  Sections sections = sections_in(config);
  if (layout == MRope::kChunked) {
    if (sections.size() != 3 || sum_of(sections) != dims / 2)
      config.refuse(kSection, fmt::format("three counts that add up to {}", dims / 2));
  } else if (sections.size() != 3 || sum_of(sections) > config.size("head_dim") ||
             !llama_cpp_rotates_all(sections, dims, theta)) {
    const auto pairs = static_cast<int32_t>(dims / 2);
    sections = {(pairs + 2) / 3, (pairs + 1) / 3, pairs / 3};
  }
  sections.push_back(0);
  keys.set(kSectionsKey, sections);
}

Json sections_from_gguf(Keys& keys, uint64_t dims, float theta, MRope layout) {
  const Sections sections = keys.get<Sections>(kSectionsKey).value_or(Sections());
  const std::string name = quote(keys.full_name(kSectionsKey));
  if (sections.size() < 3 || sections.size() > 4 || std::ranges::min(sections) < 0)
    fail<FormatError>("metadata key {} is missing, or is not four counts", name);
  if (layout == MRope::kChunked && sum_of({sections[0], sections[1], sections[2]}) != dims / 2)
    fail<UnsupportedError>("transformers needs the first three counts of {} to add up to {}", name, dims / 2);
  if (layout == MRope::kInterleaved && !llama_cpp_rotates_all(sections, dims, theta))
    inexact(keys, "transformers rotates the dimensions that {} leaves out", name);
  return json_array({json_integer(sections[0]), json_integer(sections[1]), json_integer(sections[2])});
}

}  // namespace

Json multimodal_rope(Keys& keys, uint64_t dims, MRope layout) {
  Hyperparameters& config = keys.config();
  if (keys.to_gguf()) {
    rename_unscaled_rope(config);
    sections_to_gguf(keys, dims, rope_keys(keys, dims).theta, layout);
    return {};
  }
  const Rope rope = rope_from_gguf(dims, {}, keys);
  Json parameters = rope_scaling_of(rope, config);
  if (parameters.items.empty()) parameters = json_object({{"rope_type", json_text("default")}});
  parameters.set("rope_theta", json_real(rope.theta));
  parameters.set(kSection, sections_from_gguf(keys, dims, rope.theta, layout));
  if (layout == MRope::kInterleaved) parameters.set("mrope_interleaved", json_flag(true));
  return parameters;
}

void check_picture_positions(const Keys& keys) {
  const Model& model = keys.model();
  const auto key = [&](std::string_view name) { return fmt::format("{}.{}", model.family->architecture, name); };
  const auto stored = model.keys.require<Sections>(key(kSectionsKey));
  const uint64_t head_dim = model.config.size("head_dim");
  const uint64_t dims =
      std::min<uint64_t>(model.keys.get<uint32_t>(key("rope.dimension_count")).value_or(UINT32_MAX), head_dim);
  const float theta = model.keys.get<float>(key("rope.freq_base")).value_or(Rope().theta);
  Sections stated = sections_in(model.config);
  stated.resize(3);
  for (uint64_t pair = 0; pair < dims / 2 && frequency_of(pair, dims, theta) > kSlowInPicture; ++pair) {
    if (coordinate_in_llama_cpp(stored, pair) != interleaved_coordinate(stated, pair, kTime)) {
      return inexact(keys, "with the {} [{}, {}, {}], llama.cpp and transformers give a picture different positions",
                     kSection, stated[0], stated[1], stated[2]);
    }
  }
}

// transformers passes over an index that is repeated, or that is no layer's.
std::map<uint64_t, uint64_t> deepstack_mergers(const Config& vision) {
  Config config = vision;
  config.add_defaults(parse_json(R"({"depth": 27, "deepstack_visual_indexes": [8, 16, 24]})", "the defaults", {}));
  std::map<uint64_t, uint64_t> mergers;
  uint64_t merger = 0;
  for (const Json& item : config.list("deepstack_visual_indexes")) {
    const std::optional<int64_t> layer = integer_of(&item);
    if (!layer) config.refuse("deepstack_visual_indexes", "a list of layers");
    if (*layer >= 0 && *layer < config.count("depth").value_or(0)) mergers.emplace(*layer, merger);
    ++merger;
  }
  return mergers;
}

}  // namespace ferry::models::qwen
