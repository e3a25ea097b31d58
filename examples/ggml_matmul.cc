// Loads a matrix of a GGUF for ggml, with its quantized blocks untouched, and multiplies a vector by it there.
//
//     ggml_matmul MODEL MATRIX[,MATRIX...] VECTOR [copy|map [RANK RANKS]]
//
// Several matrices are fused into one. With `map`, ggml computes from a mapping of the file where it can. With a rank,
// only that rank's columns are loaded, so the products of all ranks add up to the whole product.
#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <ggml-cpp.h>
#include <ggml-cpu.h>
#include <tensorferry/tensorferry.h>

#include <iostream>
#include <sstream>
#include <string>
#include <vector>

namespace {

ggml_context_ptr new_context() {
  return ggml_context_ptr(ggml_init(
      {.mem_size = 8 * ggml_tensor_overhead() + ggml_graph_overhead(), .mem_buffer = nullptr, .no_alloc = true}));
}

// A ferry::Backend for any of ggml's backends. It uploads through ggml_backend_tensor_set.
class GgmlBackend final : public ferry::Backend {
 public:
  GgmlBackend(ggml_backend_t backend, bool maps) : backend_(backend), maps_(maps) {}

  uint64_t alignment() const override { return ggml_backend_get_alignment(backend_); }
  uint64_t mapping_alignment() const override { return maps_ ? alignment() : 0; }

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
  bool maps_;
  ggml_context_ptr context_ = new_context();
  ggml_tensor* whole_ = nullptr;
};

// Gives ggml the loaded weights as its own tensors.
class GgmlWeights {
 public:
  explicit GgmlWeights(ferry::Weights weights) : weights_(std::move(weights)) {
    for (const ferry::WeightBuffer& buffer : weights_.buffers()) {
      const ferry::Allocation& memory = buffer.allocation;
      if (buffer.is_mapped()) wrappers_.emplace_back(ggml_backend_cpu_buffer_from_ptr(memory.address, buffer.size));
      buffers_.push_back(buffer.is_mapped() ? wrappers_.back().get()
                                            : static_cast<ggml_backend_buffer_t>(memory.owner.get()));
    }
  }

  ggml_tensor* place(ggml_context* context, const ferry::Weight& weight) const {
    const int type = weight.encoding.ggml_type().value_or(GGML_TYPE_COUNT);
    if (type >= GGML_TYPE_COUNT) throw std::runtime_error("ggml has no type " + std::string(weight.encoding.name()));
    const std::vector<int64_t> dimensions(weight.shape.rbegin(), weight.shape.rend());
    ggml_tensor* tensor =
        ggml_new_tensor(context, static_cast<ggml_type>(type), static_cast<int>(dimensions.size()), dimensions.data());
    ggml_backend_tensor_alloc(buffers_[weights_.buffer_index(weight)], tensor, weights_.data(weight));
    std::cerr << weight.name << (weights_.is_mapped(weight) ? " is mapped\n" : " is copied\n");
    return tensor;
  }

 private:
  ferry::Weights weights_;
  std::vector<ggml_backend_buffer_ptr> wrappers_;
  std::vector<ggml_backend_buffer_t> buffers_;
};

std::vector<ferry::WeightPart> parts_named(const std::string& names) {
  std::vector<ferry::WeightPart> parts;
  std::istringstream list(names);
  for (std::string name; std::getline(list, name, ',');) parts.push_back({name});
  return parts;
}

}  // namespace

// Prints the product of the matrix and the vector, one number to a line.
int main(int argc, char** argv) try {
  if (argc != 4 && argc != 5 && argc != 7)
    throw std::invalid_argument("usage: ggml_matmul MODEL MATRIX[,MATRIX...] VECTOR [copy|map [RANK RANKS]]");
  const ggml_backend_ptr backend(ggml_backend_cpu_init());
  GgmlBackend destination(backend.get(), argc > 4 && argv[4] == std::string("map"));
  const uint64_t rank = argc == 7 ? std::stoull(argv[5]) : 0;
  const uint64_t ranks = argc == 7 ? std::stoull(argv[6]) : 1;

  ferry::WeightLoader loader(ferry::open(argv[1]));
  const ferry::Weight matrix = loader.concatenate(argv[2], parts_named(argv[2]), 0,
                                                  {.shard = ferry::Shard{.axis = 1, .rank = rank, .ranks = ranks}});
  const ferry::Shard share{.axis = loader.archive().at(argv[3]).shape().size() - 1, .rank = rank, .ranks = ranks};
  const ferry::Weight vector =
      loader.require(argv[3], {.as = ferry::DType::kF32, .shape = {{matrix.shape.back()}}, .shard = share});
  const GgmlWeights weights(loader.load(destination));

  const ggml_context_ptr context = new_context();
  ggml_tensor* product =
      ggml_mul_mat(context.get(), weights.place(context.get(), matrix), weights.place(context.get(), vector));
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
