// Requests weights, loads them, and says where they are.
#include <fmt/core.h>

#include <algorithm>
#include <deque>

#include "backend.h"
#include "callbacks.h"
#include "encodings.h"
#include "tensor.h"

namespace ferry::c {

// What a loader and its weights both need.
struct Requests {
  // A deque keeps the names that the caller has been lent in place while more weights are requested.
  std::deque<Weight> weights;
  std::set<std::shared_ptr<Backend>> backends;
};

}  // namespace ferry::c

struct ferry_loader : ferry::c::Handle<ferry::c::Tag::kLoader> {
  ferry::c::Requests requests;
  ferry::WeightLoader loader;
};

struct ferry_weights : ferry::c::Handle<ferry::c::Tag::kWeights> {
  ferry::c::Requests requests;
  ferry::Weights loaded;
  // The name of each buffer's device.
  std::vector<std::string> devices;
};

namespace ferry::c {
namespace {

std::optional<Shard> shard_from(const ferry_shard* theirs) {
  if (theirs == nullptr) return std::nullopt;
  const ferry_shard given = struct_from(theirs, "shard");
  check_flags(given.flags, FERRY_SHARD_UNEVEN | FERRY_SHARD_REPLICATE, "shard");
  const std::span<const uint64_t> sections = items_of(given.sections, given.section_count, "shard->sections");
  return Shard{.axis = given.axis,
               .rank = given.rank,
               .ranks = given.ranks != 0 ? given.ranks : 1,
               .granularity = given.granularity != 0 ? given.granularity : 1,
               .uneven = (given.flags & FERRY_SHARD_UNEVEN) != 0,
               .replicate = (given.flags & FERRY_SHARD_REPLICATE) != 0,
               .sections = {sections.begin(), sections.end()}};
}

Backend* keep_backend(Requests& requests, const ferry_backend* handle, std::string_view argument) {
  return requests.backends.insert(checked(handle, argument).backend).first->get();
}

WeightRequest request_from(const ferry_weight_options& given, Requests& requests) {
  check_flags(given.flags, FERRY_WEIGHT_OPTIONAL, "options");
  WeightRequest request;
  if (given.encoding != nullptr) request.as = encoding_from(given.encoding, "options->encoding");
  if (given.shape != nullptr || given.rank != 0) request.shape = shape_from(given.shape, given.rank);
  request.slice = ranges_from(given.slice, given.slice_rank, "options->slice");
  request.shard = shard_from(given.shard);
  if (given.backend != nullptr) request.backend = keep_backend(requests, given.backend, "options->backend");
  return request;
}

// The caller's structs may be of another size than ours, so each one's own size leads to the next.
std::vector<WeightPart> parts_from(const ferry_weight_part* theirs, uint64_t count) {
  check_count(theirs, count, sizeof(ferry_weight_part), "parts");
  std::vector<WeightPart> parts;
  for (const auto* next = reinterpret_cast<const std::byte*>(theirs); parts.size() < count;) {
    const ferry_weight_part given = struct_from(reinterpret_cast<const ferry_weight_part*>(next), "parts[i]");
    if (given.struct_size != theirs->struct_size) refuse("parts", "has structs of different sizes");
    const int64_t length = given.name_length != 0 ? given.name_length : int64_t{FERRY_NUL_TERMINATED};
    parts.push_back({std::string(text_of(given.name, length, "parts[i].name")),
                     ranges_from(given.slice, given.slice_rank, "parts[i].slice"), shard_from(given.shard)});
    next += given.struct_size;
  }
  return parts;
}

// Whether the archive has none of the parts. A weight that has only some of them is an error even if it is optional.
bool is_absent(const WeightLoader& loader, const std::vector<WeightPart>& parts) {
  const auto is_present = [&](const WeightPart& part) { return loader.archive().tensors.find(part.name) != nullptr; };
  return !parts.empty() && std::ranges::none_of(parts, is_present);
}

// Runs a function of the API that makes a request. `add` returns the weight, or nothing if it is absent and may be.
template <class Add>
ferry_status request_weight(ferry_loader* loader, const ferry_weight_options* options, ferry_weight* weight,
                            ferry_error** error, const Add& add) {
  return guarded(error, [&] {
    ferry_weight& number = output(weight, "weight");
    Requests& requests = checked(loader, "loader").requests;
    const ferry_weight_options given = struct_from(options, "options");
    std::optional<Weight> added = add(request_from(given, requests), (given.flags & FERRY_WEIGHT_OPTIONAL) != 0);
    if (!added) return;
    requests.weights.push_back(std::move(*added));
    number = requests.weights.size();
  });
}

const Weight& weight_numbered(const Requests& requests, ferry_weight number) {
  if (number == 0 || number > requests.weights.size())
    refuse("weight", fmt::format("is {}, but the weights are numbered from 1 to {}", number, requests.weights.size()));
  return requests.weights[number - 1];
}

ferry_weight_info weight_info(const Weight& weight) {
  ferry_weight_info info = {};
  info.name = weight.name.c_str();
  info.name_length = std::ssize(weight.name);
  info.encoding = name_of(weight.encoding);
  info.shape = weight.shape.data();
  info.rank = weight.shape.size();
  info.nbytes = weight.nbytes;
  info.ggml_type = weight.encoding.ggml_type().value_or(-1);
  info.scale = weight.scale;
  return info;
}

void* address_of(const Weights& loaded, const Weight& weight) {
  return loaded.buffer(weight).allocation.address != nullptr ? loaded.data(weight) : nullptr;
}

}  // namespace
}  // namespace ferry::c

using namespace ferry::c;

ferry_status ferry_loader_new(const ferry_archive* archive, ferry_loader** loader, ferry_error** error) {
  return guarded(error, [&] {
    ferry_loader*& made = output(loader, "loader");
    made = new ferry_loader{{}, {}, ferry::WeightLoader(checked(archive, "archive").archive)};
  });
}

void ferry_loader_free(ferry_loader* loader) { free_handle(loader); }

ferry_status ferry_loader_request(ferry_loader* loader, const char* name, int64_t name_length,
                                  const ferry_weight_options* options, ferry_weight* weight, ferry_error** error) {
  return request_weight(loader, options, weight, error, [&](const ferry::WeightRequest& request, bool is_optional) {
    const std::string_view wanted = text_of(name, name_length, "name");
    return is_optional ? loader->loader.optional(wanted, request) : loader->loader.require(wanted, request);
  });
}

ferry_status ferry_loader_concatenate(ferry_loader* loader, const char* name, int64_t name_length,
                                      const ferry_weight_part* parts, uint64_t part_count, uint64_t axis,
                                      const ferry_weight_options* options, ferry_weight* weight, ferry_error** error) {
  return request_weight(loader, options, weight, error, [&](const ferry::WeightRequest& request, bool is_optional) {
    const std::string own(text_of(name, name_length, "name"));
    const std::vector<ferry::WeightPart> joined = parts_from(parts, part_count);
    if (is_optional && is_absent(loader->loader, joined)) return std::optional<ferry::Weight>();
    return std::optional(loader->loader.concatenate(own, joined, axis, request));
  });
}

ferry_status ferry_loader_stack(ferry_loader* loader, const char* name, int64_t name_length,
                                const ferry_weight_part* parts, uint64_t part_count,
                                const ferry_weight_options* options, ferry_weight* weight, ferry_error** error) {
  return request_weight(loader, options, weight, error, [&](const ferry::WeightRequest& request, bool is_optional) {
    const std::string own(text_of(name, name_length, "name"));
    const std::vector<ferry::WeightPart> stacked = parts_from(parts, part_count);
    if (is_optional && is_absent(loader->loader, stacked)) return std::optional<ferry::Weight>();
    return std::optional(loader->loader.stack(own, stacked, request));
  });
}

ferry_status ferry_loader_get_info(const ferry_loader* loader, ferry_weight weight, ferry_weight_info* info,
                                   ferry_error** error) {
  return guarded(error, [&] {
    fill_struct(info, [&] { return weight_info(weight_numbered(checked(loader, "loader").requests, weight)); });
  });
}

ferry_status ferry_loader_load(const ferry_loader* loader, const ferry_backend* backend,
                               const ferry_read_options* options, ferry_weights** weights, ferry_error** error) {
  return guarded(error, [&] {
    ferry_weights*& made = output(weights, "weights");
    Requests requests = checked(loader, "loader").requests;
    ferry::Backend& target = backend != nullptr ? *keep_backend(requests, backend, "backend") : ferry::host_backend();
    ferry::Weights loaded = loader->loader.load(target, read_options_from(options));
    std::vector<std::string> devices;
    for (const ferry::WeightBuffer& buffer : loaded.buffers()) devices.push_back(buffer.allocation.device.name());
    made = new ferry_weights{{}, std::move(requests), std::move(loaded), std::move(devices)};
  });
}

ferry_status ferry_weights_get_info(const ferry_weights* weights, ferry_weight weight, ferry_weight_info* info,
                                    ferry_error** error) {
  return guarded(error, [&] {
    fill_struct(info, [&] {
      const ferry::Weight& found = weight_numbered(checked(weights, "weights").requests, weight);
      ferry_weight_info described = weight_info(found);
      described.buffer_index = weights->loaded.buffer_index(found);
      described.offset = weights->loaded.offset(found);
      described.data = address_of(weights->loaded, found);
      return described;
    });
  });
}

void* ferry_weights_data(const ferry_weights* weights, ferry_weight weight) {
  if (!is_handle(weights) || weight == 0 || weight > weights->requests.weights.size()) return nullptr;
  return address_of(weights->loaded, weights->requests.weights[weight - 1]);
}

uint64_t ferry_weights_buffer_count(const ferry_weights* weights) {
  return is_handle(weights) ? weights->loaded.buffers().size() : 0;
}

ferry_status ferry_weights_buffer_at(const ferry_weights* weights, uint64_t index, ferry_buffer_info* info,
                                     ferry_error** error) {
  return guarded(error, [&] {
    fill_struct(info, [&] {
      const ferry::WeightBuffer& buffer = item_at(checked(weights, "weights").loaded.buffers(), index);
      ferry_buffer_info described = {};
      described.address = buffer.allocation.address;
      described.size = buffer.size;
      described.device = weights->devices[index].c_str();
      described.file = buffer.file.c_str();
      described.file_offset = buffer.is_mapped() ? static_cast<int64_t>(buffer.file_offset) : -1;
      describe_custom_buffer(buffer, described);
      return described;
    });
  });
}

void ferry_weights_free(ferry_weights* weights) { free_handle(weights); }
