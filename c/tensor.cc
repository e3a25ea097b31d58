// Describes tensors, and makes them from memory and from each other.
#include "tensor.h"

#include "callbacks.h"
#include "encodings.h"

namespace ferry::c {
namespace {

// Returns one item for each axis. It refuses a rank that no tensor can have before it reads any.
template <class T>
std::span<const T> axes_of(const T* first, uint64_t rank, std::string_view argument) {
  if (rank > 64) refuse(argument, "has more than 64 axes");
  return items_of(first, rank, argument);
}

ferry_tensor_info tensor_info(const ferry_tensor& handle) {
  const Tensor& tensor = handle.tensor;
  const std::optional<uint64_t> offset = tensor.file_offset();
  return {.struct_size = 0,
          .name = tensor.name().c_str(),
          .name_length = std::ssize(tensor.name()),
          .encoding = name_of(tensor.encoding()),
          .dtype = tensor.encoding().name() == "unknown" ? "" : name_of(tensor.dtype()),
          .shape = tensor.shape().data(),
          .rank = tensor.shape().size(),
          .count = tensor.size(),
          .nbytes = tensor.nbytes(),
          .file = handle.file.c_str(),
          .file_offset = offset ? static_cast<int64_t>(*offset) : -1,
          .ggml_type = tensor.ggml_type().value_or(-1),
          .scale = tensor.scale()};
}

}  // namespace

Shape shape_from(const uint64_t* shape, uint64_t rank) {
  const std::span<const uint64_t> axes = axes_of(shape, rank, "shape");
  return {axes.begin(), axes.end()};
}

std::vector<Range> ranges_from(const ferry_range* ranges, uint64_t rank, std::string_view argument) {
  std::vector<Range> ours;
  for (const ferry_range& range : axes_of(ranges, rank, argument))
    ours.push_back({range.start, range.count, range.step != 0 ? range.step : 1});
  return ours;
}

}  // namespace ferry::c

using namespace ferry::c;

ferry_status ferry_tensor_get_info(const ferry_tensor* tensor, ferry_tensor_info* info, ferry_error** error) {
  return guarded(error, [&] { fill_struct(info, [&] { return tensor_info(checked(tensor, "tensor")); }); });
}

void ferry_tensor_free(ferry_tensor* tensor) { free_handle(tensor); }

ferry_status ferry_tensor_from_memory(const char* name, int64_t name_length, const char* encoding,
                                      const uint64_t* shape, uint64_t rank, const void* bytes, uint64_t size,
                                      ferry_release release, void* user_data, ferry_tensor** tensor,
                                      ferry_error** error) {
  Loan loan(release, user_data);
  return make_tensor(tensor, "tensor", error, [&] {
    return ferry_tensor(
        ferry::Tensor::from_bytes(std::string(text_of(name, name_length, "name")), encoding_from(encoding, "encoding"),
                                  shape_from(shape, rank), bytes_of(bytes, size, "bytes"), loan.share()),
        {});
  });
}

ferry_status ferry_tensor_slice(const ferry_tensor* tensor, const ferry_range* ranges, uint64_t rank,
                                ferry_tensor** result, ferry_error** error) {
  return make_tensor(result, "result", error, [&] {
    const ferry_tensor& whole = checked(tensor, "tensor");
    return ferry_tensor(whole.tensor.slice(ranges_from(ranges, rank, "ranges")), whole.origins);
  });
}

ferry_status ferry_tensor_reshape(const ferry_tensor* tensor, const uint64_t* shape, uint64_t rank,
                                  ferry_tensor** result, ferry_error** error) {
  return make_tensor(result, "result", error, [&] {
    const ferry_tensor& original = checked(tensor, "tensor");
    return ferry_tensor(original.tensor.reshape(shape_from(shape, rank)), original.origins);
  });
}

ferry_status ferry_tensor_rename(const ferry_tensor* tensor, const char* name, int64_t name_length,
                                 ferry_tensor** result, ferry_error** error) {
  return make_tensor(result, "result", error, [&] {
    const ferry_tensor& original = checked(tensor, "tensor");
    return ferry_tensor(original.tensor.renamed(std::string(text_of(name, name_length, "name"))), original.origins);
  });
}

ferry_status ferry_tensor_concatenate(const char* name, int64_t name_length, const ferry_tensor* const* parts,
                                      uint64_t part_count, uint64_t axis, ferry_tensor** result, ferry_error** error) {
  return make_tensor(result, "result", error, [&] {
    std::vector<ferry::Tensor> tensors;
    Origins origins;
    for (const ferry_tensor* part : items_of(parts, part_count, "parts")) {
      tensors.push_back(checked(part, "parts[i]").tensor);
      origins.insert(part->origins.begin(), part->origins.end());
    }
    return ferry_tensor(ferry::Tensor::concatenate(std::string(text_of(name, name_length, "name")), tensors, axis),
                        std::move(origins));
  });
}
