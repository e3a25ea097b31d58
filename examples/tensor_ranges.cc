// Prints the least and the greatest value of each tensor in a file of any format, decoding quantized ones.
#include <tensorferry/tensorferry.h>

#include <algorithm>
#include <iostream>

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: tensor_ranges PATH");
  const ferry::Archive archive = ferry::open(argv[1]);
  for (const ferry::Tensor& tensor : archive.tensors) {
    const std::vector<float> values = tensor.to_vector<float>();
    if (values.empty()) continue;
    const auto [least, greatest] = std::ranges::minmax(values);
    std::cout << ferry::printable(tensor.name()) << ": " << least << " to " << greatest << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
