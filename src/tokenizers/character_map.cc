// SentencePiece's precompiled character map, which replaces sequences of characters to normalize a text. It has three
// parts: the size of a trie in bytes (u32), the trie, and the replacements, each of which ends with a zero byte.
//
// The trie is a double array of darts-clone: 32-bit units in blocks of 256, with the root in unit 0. A node's unit has
//
//   bits 0-7    the byte that leads to the node
//   bit 8       whether a key ends here
//   bits 10-30  an offset, which is multiplied by 256 if bit 9 is set
//
// A node's base is its position XOR its offset. Its child for a byte is at the base XOR that byte. If a key ends at the
// node, the unit at the base itself has bit 31 set, and its other bits give the position of the replacement.
#include "base/bytes.h"
#include "base/text.h"
#include "tokenizers/unigram.h"

namespace ferry::tokenizers {
namespace {

// Unicode's White_Space characters, without the space itself.
constexpr std::string_view kOtherWhitespace =
    "\t\n\v\f\r\xC2\x85\u00A0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200A\u2028\u2029"
    "\u202F\u205F\u3000";

class CharacterTrie {
 public:
  static constexpr uint32_t kBlock = 256;
  // Below this number of units, any offset fits without bit 9, even after the whitespace has been added.
  static constexpr uint32_t kMostUnits = 1U << 20;

  explicit CharacterTrie(std::string_view map) {
    if (map.empty()) {
      units_.resize(kBlock, kValue);
      units_[0] = 0;
    } else {
      for (size_t at = 4; at <= load<uint32_t>(map.data()); at += 4) units_.push_back(load<uint32_t>(&map[at]));
      replacements_ = map.substr(4 + 4 * units_.size());
    }
    shared_units_ = units_.size();
  }

  bool stays_inside() const {
    for (uint32_t node = 0; node < units_.size(); ++node) {
      if (node != 0 && (units_[node] & kValue) != 0) continue;
      if (base_of(node) >= units_.size()) return false;
      if ((units_[node] & kEndsKey) != 0 && (units_[base_of(node)] & ~kValue) >= replacements_.size()) return false;
    }
    return (units_[0] & kValue) == 0;
  }

  std::optional<std::string_view> find(std::string_view key) const {
    uint32_t node = 0;
    for (const char c : key) {
      node = base_of(node) ^ static_cast<uint8_t>(c);
      if (!has_label(node, static_cast<uint8_t>(c))) return std::nullopt;
    }
    if ((units_[node] & kEndsKey) == 0) return std::nullopt;
    return &replacements_[units_[base_of(node)] & ~kValue];
  }

  // Several paths may share a node, so each node on the key's path first gets a block of its own for its children.
  void insert(std::string_view key, std::string_view replacement) {
    uint32_t node = 0;
    own_children(node);
    for (const char c : key) {
      const auto byte = static_cast<uint8_t>(c);
      node = base_of(node) ^ byte;
      if (has_label(node, byte)) {
        own_children(node);
      } else {
        units_[node] = byte;
        set_base(node, add_block());
      }
    }
    units_[node] |= kEndsKey;
    units_[base_of(node)] = kValue | static_cast<uint32_t>(replacements_.size());
    replacements_.append(replacement).push_back('\0');
  }

  std::string serialized() const {
    std::string map;
    put<uint32_t>(map, static_cast<uint32_t>(4 * units_.size()));
    for (const uint32_t unit : units_) put<uint32_t>(map, unit);
    return map + replacements_;
  }

 private:
  static constexpr uint32_t kEndsKey = 1U << 8;
  static constexpr uint32_t kValue = 1U << 31;  // No byte leads to a unit with this bit, so it also fills free units.

  uint32_t base_of(uint32_t node) const { return node ^ (units_[node] >> 10 << ((units_[node] >> 9 & 1) * 8)); }
  void set_base(uint32_t node, uint32_t base) { units_[node] = (units_[node] & 0x1FF) | (node ^ base) << 10; }
  bool has_label(uint32_t node, uint32_t byte) const { return (units_[node] & (kValue | 0xFF)) == byte; }

  uint32_t add_block() {
    units_.resize(units_.size() + kBlock, kValue);
    return static_cast<uint32_t>(units_.size() - kBlock);
  }

  void own_children(uint32_t node) {
    const uint32_t base = base_of(node);
    if (base >= shared_units_) return;
    const uint32_t block = add_block();
    if ((units_[node] & kEndsKey) != 0) units_[block] = units_[base];
    for (uint32_t byte = 1; byte < kBlock; ++byte) {
      if (!has_label(base ^ byte, byte)) continue;
      units_[block ^ byte] = units_[base ^ byte];
      set_base(block ^ byte, base_of(base ^ byte));
    }
    set_base(node, block);
  }

  std::vector<uint32_t> units_;
  size_t shared_units_ = 0;  // The number of units that came from the file.
  std::string replacements_;
};

}  // namespace

bool is_valid_character_map(std::string_view map) {
  if (map.empty()) return true;
  if (map.size() < 4 || map.back() != '\0') return false;
  const size_t size = load<uint32_t>(map.data());
  const bool has_blocks =
      size != 0 && size / 4 <= CharacterTrie::kMostUnits && size % (size_t{4} * CharacterTrie::kBlock) == 0;
  return has_blocks && size + 4 < map.size() && is_utf8(map.substr(size + 4)) && CharacterTrie(map).stays_inside();
}

bool maps_newline_to_space(std::string_view map) { return CharacterTrie(map).find("\n") == " "; }

std::string with_whitespace_as_spaces(std::string_view map) {
  CharacterTrie trie(map);
  for (std::string_view rest = kOtherWhitespace; !rest.empty();) {
    const std::string_view character = first_code_points(rest, 1);
    if (!trie.find(character)) trie.insert(character, " ");
    rest.remove_prefix(character.size());
  }
  return trie.serialized();
}

}  // namespace ferry::tokenizers
