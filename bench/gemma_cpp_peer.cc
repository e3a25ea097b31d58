// The peer of the SBS tests and benchmarks. It is built apart from tensorferry, against gemma.cpp's library, for AVX2
// alone and with GEMMA_ENABLE_NUQ=1; $TENSORFERRY_GEMMA_CPP gives its path. Arrays are raw files of f32.
//
//   codec sfp|nuq|i8 IN ENCODED DECODED   prints the seconds that encoding and decoding took
//   blobs FILE FOLDER                     prints name, rows, columns and scale of each tensor, and writes its values
//   model FILE                            prints the config, as gemma.cpp's model reader accepts it
//   config NUMBER OUT                     writes the built-in config of that model
//   logits FILE OUT TOKEN...              runs the model, and writes the logits that follow each token
#include <chrono>
#include <cstdio>
#include <fstream>
#include <string>
#include <vector>

#include "gemma/gemma.h"
#include "hwy/highway.h"
// This header needs highway.h to be included first.
#include "compression/compress-inl.h"

namespace {

namespace codecs = gcpp::HWY_NAMESPACE;
using Arguments = std::vector<std::string>;

void save(const std::string& path, const void* bytes, size_t size) {
  std::ofstream(path, std::ios::binary).write(static_cast<const char*>(bytes), static_cast<std::streamsize>(size));
}

template <class Work>
double seconds_of(Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

template <class Packed>
void decode(const void* bytes, size_t count, float* out) {
  const gcpp::PackedSpan<const Packed> packed{static_cast<const Packed*>(bytes), count + 256};
  codecs::DecompressAndZeroPad(hwy::HWY_NAMESPACE::ScalableTag<float>(), packed, 0, out, count);
}

// Every buffer is written once before the timing starts, so that page faults are not timed.
template <class Packed>
void run_codec(const Arguments& arguments) {
  const std::string input = gcpp::ReadFileToString(gcpp::Path(arguments[2]));
  const size_t count = input.size() / sizeof(float);
  const size_t size = gcpp::CompressedArrayElements<Packed>(count);
  hwy::AlignedVector<float> values(count + 256);
  hwy::AlignedVector<Packed> encoded(size + 512);
  hwy::AlignedVector<float> decoded(count + 256);
  hwy::CopyBytes(input.data(), values.data(), input.size());
  gcpp::CompressPerThread room;
  const gcpp::PackedSpan<Packed> packed{encoded.data(), encoded.size() * 2};
  const double encoding = seconds_of([&] { codecs::Compress(values.data(), count, room, packed, 0); });
  const double decoding = seconds_of([&] { decode<Packed>(encoded.data(), count, decoded.data()); });
  save(arguments[3], encoded.data(), size);
  save(arguments[4], decoded.data(), input.size());
  std::printf("%.9f %.9f\n", encoding, decoding);
}

void dump_blob(gcpp::BlobReader& reader, const gcpp::MatPtr& matrix, const std::string& folder) {
  const size_t count = matrix.Extents().Area();
  std::vector<float> values(count + 256);
  HWY_ASSERT(reader.CallWithSpan<uint8_t>(matrix.Name(), [&](hwy::Span<const uint8_t> stored) {
    HWY_ASSERT(stored.size() == matrix.PackedBytes());
    std::vector<uint8_t> bytes(stored.data(), stored.data() + stored.size());
    bytes.resize(bytes.size() + 1024);
    switch (matrix.GetType()) {
      case gcpp::Type::kF32: return decode<float>(bytes.data(), count, values.data());
      case gcpp::Type::kBF16: return decode<gcpp::BF16>(bytes.data(), count, values.data());
      case gcpp::Type::kSFP: return decode<gcpp::SfpStream>(bytes.data(), count, values.data());
      case gcpp::Type::kNUQ: return decode<gcpp::NuqStream>(bytes.data(), count, values.data());
      default: return decode<gcpp::I8Stream>(bytes.data(), count, values.data());
    }
  }));
  for (float& value : values) value *= matrix.Scale();
  save(folder + "/" + matrix.Name(), values.data(), count * sizeof(float));
  std::printf("%s %zu %zu %.9g\n", matrix.Name(), matrix.Rows(), matrix.Cols(), matrix.Scale());
}

void dump_blobs(const Arguments& arguments) {
  gcpp::BlobReader reader{gcpp::Path(arguments[1])};
  HWY_ASSERT(reader.CallWithSpan<uint32_t>("toc", [&](gcpp::SerializedSpan words) {
    for (size_t position = 0; position < words.size();) {
      gcpp::MatPtr matrix;
      position = matrix.Read(words, position).pos;
      HWY_ASSERT(position != 0);
      dump_blob(reader, matrix, arguments[2]);
    }
  }));
}

void show_model(const Arguments& arguments) {
  gcpp::BlobReader reader{gcpp::Path(arguments[1])};
  const gcpp::ModelStore model(reader);
  std::printf("%s %zu\n", model.Config().Specifier().c_str(), model.Tokenizer().Serialize().size());
}

void save_config(const Arguments& arguments) {
  const auto model = static_cast<gcpp::Model>(std::stoi(arguments[1]));
  const std::vector<uint32_t> words = gcpp::ModelConfig(model, gcpp::Type::kSFP, gcpp::ChooseWrapping(model)).Write();
  save(arguments[2], words.data(), words.size() * sizeof(uint32_t));
}

void save_logits(const Arguments& arguments) {
  std::vector<int> tokens;
  for (size_t i = 3; i < arguments.size(); ++i) tokens.push_back(std::stoi(arguments[i]));
  gcpp::ThreadingContext context{gcpp::ThreadingArgs()};
  gcpp::MatMulEnv environment(context);
  const gcpp::InferenceArgs inference;
  const gcpp::Gemma model(gcpp::LoaderArgs("", arguments[1]), inference, context);
  gcpp::KVCache cache(model.Config(), inference, context.allocator);

  std::vector<float> rows;
  const gcpp::RuntimeConfig runtime = {
      .max_generated_tokens = tokens.size(),
      .temperature = 0,
      .verbosity = 0,
      .batch_stream_token = [](size_t, size_t, int, float) { return true; },
      .sample_func =
          [&](size_t, size_t position, gcpp::Logits logits, size_t) {
            rows.insert(rows.end(), logits.data(), logits.data() + logits.size());
            return gcpp::TokenAndProb{.token = tokens[position % tokens.size()], .prob = 1};
          },
  };
  gcpp::TimingInfo timing;
  model.Generate(runtime, gcpp::PromptTokens(tokens.data(), 1), 0, cache, environment, timing);
  save(arguments[2], rows.data(), rows.size() * sizeof(float));
}

}  // namespace

int main(int count, char** words) {
  const Arguments arguments(words + 1, words + count);
  const std::string& command = arguments.at(0);
  if (command == "blobs") dump_blobs(arguments);
  if (command == "model") show_model(arguments);
  if (command == "config") save_config(arguments);
  if (command == "logits") save_logits(arguments);
  if (command == "codec" && arguments[1] == "sfp") run_codec<gcpp::SfpStream>(arguments);
  if (command == "codec" && arguments[1] == "nuq") run_codec<gcpp::NuqStream>(arguments);
  if (command == "codec" && arguments[1] == "i8") run_codec<gcpp::I8Stream>(arguments);
}
