// Calls all that the small library offers on each path, and prints a line for each result or error. The tests link this
// program to both libraries, and compare what it prints.
#include <tensorferry/tensorferry.h>

#include <cstdlib>
#include <functional>
#include <iostream>
#include <string>
#include <string_view>
#include <typeinfo>
#include <vector>

namespace {

using ferry::DType;
using ferry::Encoding;

std::string hash_of(const void* bytes, uint64_t size) {
  return std::to_string(std::hash<std::string_view>()({static_cast<const char*>(bytes), size})) + ' ';
}

std::string hash_of(const ferry::Array& array) {
  return hash_of(array.to({}).data(), array.nbytes()) + std::string(dtype_name(array.dtype())) + ' ';
}

void print_warning(const std::string& message) { std::cout << "warning: " << message << '\n'; }

void step(std::string_view name, const std::function<std::string()>& call) {
  std::string result;
  try {
    result = call();
  } catch (const std::exception& error) {
    result = std::string(typeid(error).name()) + ": " + error.what();
  }
  std::cout << name << ": " << result << '\n';
}

// One thread makes the first error of a damaged file the same in every run.
ferry::ReadOptions on_one_thread() {
  const char* device = std::getenv("TRANSCRIPT_DEVICE");  // NOLINT(concurrency-mt-unsafe): no other thread runs.
  return {.threads = 1, .on_warning = print_warning, .device = ferry::Device::parse(device ? device : "cpu")};
}

std::string loaded(const ferry::Archive& archive, std::optional<DType> dtype) {
  std::string hashes;
  for (const auto& [name, array] : ferry::load(archive, dtype, on_one_thread())) hashes += hash_of(array);
  return hashes;
}

using Request = std::function<ferry::Weight(ferry::WeightLoader& loader, const std::string& name)>;

std::string weights_of(const ferry::Archive& archive, ferry::Backend& backend, const Request& request) {
  ferry::WeightLoader loader(archive);
  std::vector<ferry::Weight> requested;
  for (const ferry::Tensor& tensor : archive.tensors) requested.push_back(request(loader, tensor.name()));
  const ferry::Weights weights = loader.load(backend, {.threads = 1, .on_warning = print_warning});
  std::string hashes;
  for (const ferry::Weight& weight : requested)
    hashes += hash_of(weights.data(weight), weight.nbytes) + (weights.is_mapped(weight) ? "mapped " : "");
  return hashes;
}

void use_loader(const ferry::Archive& archive) {
  const auto run = [&](std::string_view title, const Request& request) {
    step(title, [&] { return weights_of(archive, *ferry::mapped_backend(), request); });
  };
  run("weights", [](auto& loader, auto& name) { return loader.require(name); });
  run("shard", [](auto& loader, auto& name) {
    return loader.require(name, {.as = DType::kF16, .shard = ferry::Shard{.rank = 1, .ranks = 2, .uneven = true}});
  });
  run("joined", [](auto& loader, auto& name) { return loader.concatenate(name, {{name}, {name}}); });
  run("stacked", [](auto& loader, auto& name) { return loader.stack(name, {{name}, {name}}, {.as = DType::kF32}); });
}

void use_tensor(const ferry::Tensor& tensor) {
  step("place", [&] { return tensor.file() + ' ' + std::to_string(tensor.file_offset().value_or(0)); });
  step("reversed", [&] {
    const uint64_t rows = tensor.shape().empty() ? 0 : tensor.shape()[0];
    return hash_of(ferry::read(tensor.slice({{.start = rows - 1, .count = rows, .step = -1}}), {}, on_one_thread()));
  });
  step("mapped", [&] { return ferry::map_bytes(tensor) ? hash_of(*ferry::map_bytes(tensor)) : "no"; });
  step("dlpack", [&] {
    return hash_of(
        ferry::read(ferry::from_dlpack("shared", ferry::to_dlpack(ferry::read(tensor, {}, on_one_thread())))));
  });
}

std::string use_archive(const ferry::Archive& archive) {
  std::cout << "opened " << archive.version << '\n' << describe(archive) << describe_json(archive) << '\n';
  for (const ferry::Attachment& file : archive.attachments) std::cout << "attached " << file.name << '\n';
  uint64_t values = 0;
  for (const ferry::Tensor& tensor : archive.tensors) values += std::min<uint64_t>(tensor.size(), 1 << 30);
  if (values >= 1 << 26) return "too large to read";

  step("load", [&] { return loaded(archive, {}); });
  for (const DType dtype : {DType::kF32, DType::kBF16, DType::kF64, DType::kF8E4M3})
    step(dtype_name(dtype), [&] { return loaded(archive, dtype); });
  step("renamed", [&] { return describe_json(rename(filter(archive, {}, {"b"}), {}, {}, {{"^(.)", "\\1_"}})); });
  use_loader(archive);
  if (!archive.tensors.empty()) use_tensor(*archive.tensors.begin());
  return "done";
}

// The archive's "w" is quantized without and with its "importance", and is then decoded again.
void use_encoder(const ferry::Archive& archive, Encoding encoding) {
  for (const std::optional<ferry::Tensor>& importance : {std::optional<ferry::Tensor>(), {archive.at("importance")}}) {
    step(encoding.name(), [&] {
      const ferry::Array blocks = ferry::quantize(archive.at("w"), encoding, importance);
      return hash_of(blocks) + hash_of(ferry::dequantize(blocks.as_tensor("blocks"), encoding));
    });
  }
}

}  // namespace

// usage: transcript PATH...
//        transcript --quantize SIMD_TARGET PATH ENCODING...  (an empty target means the fastest)
int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (arguments.at(0) == "--quantize") {
    if (!arguments.at(1).empty()) ferry::set_simd_target(arguments[1]);
    for (size_t i = 3; i < arguments.size(); ++i) use_encoder(ferry::open(arguments[2]), Encoding::parse(arguments[i]));
    return 0;
  }
  for (const std::string& path : arguments) {
    std::cout << "== input\n";
    step("open", [&] { return use_archive(ferry::open(path, {.on_warning = print_warning})); });
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
