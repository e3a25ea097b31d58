#include "codecs/inflater.h"

#include <isa-l/igzip_lib.h>

#include "codecs/inflate.h"

namespace ferry {

struct Inflater::State : inflate_state {};

Inflater::Inflater(const Source& source, uint64_t offset, uint64_t size)
    : state_(std::make_unique_for_overwrite<State>()) {
  isal_inflate_init(state_.get());
  input_.start({.source = &source, .offset = offset, .size = size});
}

Inflater::~Inflater() = default;

std::optional<size_t> Inflater::read(std::span<std::byte> out) {
  const Inflated result = inflate_into(*state_, out, [this] { return next_piece(); });
  return result.fault == InflateFault::kNone ? std::optional(result.size) : std::nullopt;
}

}  // namespace ferry
