#include "formats/pytorch/detect.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"

namespace ferry::pytorch {

bool starts_legacy(std::string_view head) {
  constexpr std::string_view kMagic = "\x8A\x0A\x6C\xFC\x9C\x46\xF9\x20\x6A\xA8\x50\x19";
  return head.starts_with('\x80') && head.substr(0, 32).find(kMagic) != std::string_view::npos;
}

const zip::Member* find_pickle(const zip::Listing& listing) {
  const zip::Member* found = nullptr;
  for (const zip::Member& member : listing.members) {
    const bool matches = ('/' + member.name).ends_with(fmt::format("/{}", kPickle));
    if (matches && (found == nullptr || member.name.size() < found->name.size())) found = &member;
  }
  return found;
}

bool is_checkpoint(const zip::Listing& listing) {
  return find_pickle(listing) != nullptr && std::ranges::none_of(listing.members, [](const zip::Member& member) {
           return lower_case(member.name).ends_with(".npy");
         });
}

}  // namespace ferry::pytorch
