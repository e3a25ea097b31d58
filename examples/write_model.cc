// Makes the weights of a small transformer in memory, and saves them in the format that the path ends in.
#include <tensorferry/tensorferry.h>

#include <iostream>
#include <random>

namespace {

ferry::Archive random_model() {
  constexpr uint64_t kWidth = 512;
  std::mt19937 random(1);
  std::normal_distribution<float> weight(0, 0.02F);
  ferry::Archive model;
  const auto add_matrix = [&](const std::string& name, uint64_t rows, uint64_t columns) {
    std::vector<float> values(rows * columns);
    for (float& value : values) value = weight(random);
    model.tensors.add(ferry::Tensor::from_vector(name, {rows, columns}, std::move(values)));
  };

  add_matrix("embedding.weight", 2048, kWidth);
  for (int layer = 0; layer < 4; ++layer) {
    const std::string prefix = "layers." + std::to_string(layer);
    model.tensors.add(ferry::Tensor::from_vector(prefix + ".norm.weight", {kWidth}, std::vector<float>(kWidth, 1)));
    add_matrix(prefix + ".attention.weight", 3 * kWidth, kWidth);
    add_matrix(prefix + ".up.weight", 2 * kWidth, kWidth);
    add_matrix(prefix + ".down.weight", kWidth, 2 * kWidth);
  }
  return model;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: write_model PATH");
  const ferry::Report report = ferry::convert(random_model(), argv[1]);
  std::cout << "wrote " << report.tensors.size() << " tensors, " << ferry::format_size(report.files[0].size) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
