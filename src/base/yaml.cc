#include "base/yaml.h"

#include <yaml.h>

#include <memory>

#include "base/fail.h"

namespace ferry {
namespace {

class YamlParser {
 public:
  YamlParser(std::string_view text, std::string_view where) : where_(where) {
    if (yaml_parser_initialize(&parser_) == 0) throw std::bad_alloc();
    yaml_parser_set_input_string(&parser_, reinterpret_cast<const unsigned char*>(text.data()), text.size());
  }
  YamlParser(const YamlParser&) = delete;
  YamlParser& operator=(const YamlParser&) = delete;
  ~YamlParser() { yaml_parser_delete(&parser_); }

  // Returns the next value, or nothing at the end of the collection that holds it.
  std::optional<Json> next(size_t level) {
    constexpr size_t kDeepest = 64;
    if (level > kDeepest) fail<FormatError>("{}: the YAML is nested too deeply", printable(where_));
    yaml_event_t event;
    if (yaml_parser_parse(&parser_, &event) == 0) {
      fail<FormatError>("{}: line {}: {}", printable(where_), parser_.problem_mark.line + 1,
                        parser_.problem != nullptr ? parser_.problem : "out of memory");
    }
    const std::unique_ptr<yaml_event_t, void (*)(yaml_event_t*)> owner(&event, yaml_event_delete);
    switch (event.type) {
      case YAML_STREAM_START_EVENT:
      case YAML_DOCUMENT_START_EVENT: return next(level);
      case YAML_SCALAR_EVENT: return scalar(event);
      case YAML_ALIAS_EVENT: return Json();
      case YAML_SEQUENCE_START_EVENT: return collection(json_array(), level + 1);
      case YAML_MAPPING_START_EVENT: return collection(json_object(), level + 1);
      default: return std::nullopt;
    }
  }

 private:
  static Json scalar(const yaml_event_t& event) {
    const std::string_view text(reinterpret_cast<const char*>(event.data.scalar.value), event.data.scalar.length);
    const bool is_null =
        event.data.scalar.style == YAML_PLAIN_SCALAR_STYLE && (text.empty() || text == "~" || text == "null");
    return is_null ? Json() : json_text(text);
  }

  Json collection(Json values, size_t level) {
    while (std::optional<Json> item = next(level)) {
      if (values.kind == Json::Kind::kObject) {
        std::string key = std::move(item->text);
        item = next(level).value_or(Json());
        item->key = std::move(key);
      }
      values.items.push_back(std::move(*item));
    }
    return values;
  }

  yaml_parser_t parser_{};
  std::string_view where_;
};

}  // namespace

Json parse_yaml(std::string_view text, std::string_view where) {
  return YamlParser(text, where).next(0).value_or(Json());
}

}  // namespace ferry
