// Reading protocol buffers without a schema. A damaged message throws protozero::exception.
#pragma once

#include <cstdint>
#include <protozero/pbf_reader.hpp>
#include <string_view>

namespace ferry {

// A view of one encoded message. Each lookup scans its fields, and a field of another wire type counts as absent.
class Message {
 public:
  explicit Message(std::string_view bytes = {}) : bytes_(bytes) {}
  explicit Message(protozero::data_view view) : bytes_(view.data(), view.size()) {}

  std::string_view bytes() const { return bytes_; }
  bool is_present() const { return bytes_.data() != nullptr; }

  template <class Visit>
  void for_each(uint32_t field, Visit visit) const {
    for (protozero::pbf_reader reader(bytes_.data(), bytes_.size());
         reader.next(field, protozero::pbf_wire_type::length_delimited);) {
      visit(Message(reader.get_view()));
    }
  }

  // Calls `visit(key, value)` for each entry of a map field whose keys are strings.
  template <class Visit>
  void for_each_entry(uint32_t field, Visit visit) const {
    for_each(field, [&](Message entry) { visit(entry[1].bytes(), entry[2]); });
  }

  // Returns the field's last occurrence, or an empty message if the field is absent.
  Message operator[](uint32_t field) const {
    Message last;
    for_each(field, [&](Message found) { last = found; });
    return last;
  }

  uint64_t number(uint32_t field, uint64_t absent = 0) const {
    uint64_t last = absent;
    for (protozero::pbf_reader reader(bytes_.data(), bytes_.size());
         reader.next(field, protozero::pbf_wire_type::varint);)
      last = reader.get_uint64();
    return last;
  }

 private:
  std::string_view bytes_;
};

}  // namespace ferry
