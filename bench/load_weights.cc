// tensorferry's side of engines.py. It prints the seconds from opening a file to having its weights, and a checksum.
#include <tensorferry/tensorferry.h>

#include <chrono>
#include <iostream>
#include <string>
#include <vector>

namespace {

std::vector<ferry::Weight> request(ferry::WeightLoader& loader, const std::string& job, uint64_t ranks) {
  const ferry::WeightRequest share{.shard = ferry::Shard{job == "columns" ? 1U : 0U, ranks - 1, ranks}};
  std::vector<ferry::Weight> weights;
  for (size_t layer = 0; layer < loader.archive().tensors.size() / 3; ++layer) {
    const std::string prefix = std::to_string(layer) + ".";
    const std::vector<ferry::WeightPart> parts = {{prefix + "q"}, {prefix + "k"}, {prefix + "v"}};
    if (job == "fused") {
      weights.push_back(loader.concatenate(prefix + "qkv", parts, 0, share));
    } else {
      for (const ferry::WeightPart& part : parts) weights.push_back(loader.require(part.name, share));
    }
  }
  return weights;
}

// Adds up every `step`th 16-bit word of each weight.
int64_t sum_of(const ferry::Weights& loaded, const std::vector<ferry::Weight>& weights, size_t step) {
  int64_t sum = 0;
  for (const ferry::Weight& weight : weights) {
    const auto* words = static_cast<const int16_t*>(loaded.data(weight));
    for (size_t i = 0; i < weight.nbytes / sizeof(int16_t); i += step) sum += words[i];
  }
  return sum;
}

}  // namespace

int main(int count, char** words) try {
  if (count != 5) throw std::invalid_argument("usage: load_weights FILE mapped|touched|columns|fused RANKS THREADS");
  constexpr size_t kWordsInPage = 2048;
  const std::string job = words[2];
  const auto mapped = ferry::mapped_backend();
  ferry::Backend& backend = job == "mapped" || job == "touched" ? *mapped : ferry::host_backend();

  const auto start = std::chrono::steady_clock::now();
  ferry::WeightLoader loader(ferry::open(words[1]));
  const std::vector<ferry::Weight> weights = request(loader, job, std::stoull(words[3]));
  const ferry::Weights loaded = loader.load(backend, {.threads = static_cast<unsigned>(std::stoul(words[4]))});
  const int64_t touched = job == "touched" ? sum_of(loaded, weights, kWordsInPage) : 0;
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
  std::cout << seconds.count() << ' ' << (job == "touched" ? touched : sum_of(loaded, weights, 1)) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
