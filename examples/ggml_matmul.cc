// Loads a matrix of a GGUF into a ggml backend's buffer, with its quantized blocks untouched, and multiplies by it
// there.
#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <ggml-cpp.h>
#include <ggml-cpu.h>
#include <tensorferry/tensorferry.h>

#include <iostream>
#include <string>

namespace {

ggml_context_ptr new_context() {
  return ggml_context_ptr(ggml_init(
      {.mem_size = 8 * ggml_tensor_overhead() + ggml_graph_overhead(), .mem_buffer = nullptr, .no_alloc = true}));
}

// A ferry::Backend for any of ggml's backends. It uploads through ggml_backend_tensor_set.
class GgmlBackend final : public ferry::Backend {
 public:
  explicit GgmlBackend(ggml_backend_t backend) : backend_(backend) {}

  uint64_t alignment() const override { return ggml_backend_get_alignment(backend_); }

  ferry::Allocation allocate(uint64_t size) override {
    // ggml uploads to tensors, so one tensor of bytes covers the whole buffer.
    whole_ = ggml_new_tensor_1d(context_.get(), GGML_TYPE_I8, static_cast<int64_t>(size));
    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(context_.get(), backend_);
    if (buffer == nullptr) throw std::bad_alloc();
    ggml_backend_buffer_set_usage(buffer, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    return {.address = whole_->data, .owner = {buffer, ggml_backend_buffer_free}};
  }

  void upload(const ferry::Allocation& /*allocation*/, uint64_t offset, std::span<const std::byte> bytes) override {
    ggml_backend_tensor_set(whole_, bytes.data(), offset, bytes.size());
  }

 private:
  ggml_backend_t backend_;
  ggml_context_ptr context_ = new_context();
  ggml_tensor* whole_ = nullptr;
};

// ggml's names for types are the same as tensorferry's, except that ggml writes the K of "q4_K" in upper case.
ggml_type type_of(ferry::Encoding encoding) {
  std::string name(encoding.name());
  if (name.ends_with("_k")) name.back() = 'K';
  for (int code = 0; code < GGML_TYPE_COUNT; ++code) {
    const char* known = ggml_type_name(static_cast<ggml_type>(code));
    if (known != nullptr && name == known) return static_cast<ggml_type>(code);
  }
  throw std::runtime_error("ggml has no type " + name);
}

ggml_tensor* place(ggml_context* context, const ferry::Weights& weights, const ferry::Weight& weight) {
  const std::vector<int64_t> dimensions(weight.shape.rbegin(), weight.shape.rend());
  ggml_tensor* tensor =
      ggml_new_tensor(context, type_of(weight.encoding), static_cast<int>(dimensions.size()), dimensions.data());
  ggml_backend_tensor_alloc(static_cast<ggml_backend_buffer_t>(weights.allocation().owner.get()), tensor,
                            weights.data(weight));
  return tensor;
}

}  // namespace

// Prints the product of the matrix and the vector, one number to a line.
int main(int argc, char** argv) try {
  if (argc != 4) throw std::invalid_argument("usage: ggml_matmul MODEL MATRIX VECTOR");
  const ggml_backend_ptr backend(ggml_backend_cpu_init());
  GgmlBackend destination(backend.get());

  ferry::WeightLoader loader(ferry::open(argv[1]));
  const ferry::Weight matrix = loader.require(argv[2]);
  const ferry::Weight vector = loader.require(argv[3], {.as = ferry::DType::kF32, .shape = {{matrix.shape.back()}}});
  const ferry::Weights weights = loader.load(destination);

  const ggml_context_ptr context = new_context();
  ggml_tensor* product =
      ggml_mul_mat(context.get(), place(context.get(), weights, matrix), place(context.get(), weights, vector));
  ggml_cgraph* graph = ggml_new_graph(context.get());
  ggml_build_forward_expand(graph, product);
  const ggml_backend_buffer_ptr results(ggml_backend_alloc_ctx_tensors(context.get(), backend.get()));
  if (ggml_backend_graph_compute(backend.get(), graph) != GGML_STATUS_SUCCESS) throw std::runtime_error("ggml failed");

  std::vector<float> values(static_cast<size_t>(ggml_nelements(product)));
  ggml_backend_tensor_get(product, values.data(), 0, ggml_nbytes(product));
  for (const float value : values) std::cout << value << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
