// Makes a small Llama with random weights in memory, and saves it as the path says: a Hugging Face folder if it ends in
// a slash, a model for llama.cpp if it ends in .gguf.
#include <tensorferry/tensorferry.h>

#include <iostream>
#include <random>

namespace {

constexpr uint64_t kWidth = 512;
constexpr uint64_t kTokens = 260;
constexpr const char* kConfig = R"({"architectures": ["LlamaForCausalLM"], "model_type": "llama", "vocab_size": 260,
  "hidden_size": 512, "intermediate_size": 1024, "num_hidden_layers": 4, "num_attention_heads": 8})";

// Returns a tokenizer that has only special tokens and byte tokens, so it spells every text in bytes.
std::string tokenizer_json() {
  constexpr std::string_view kDigits = "0123456789ABCDEF";
  std::string text = R"({"model": {"type": "BPE", "byte_fallback": true, "unk_token": "<unk>", "merges": [],
    "vocab": {"<unk>": 0, "<s>": 1, "</s>": 2, "\u2581": 3)";
  for (size_t byte = 0; byte < 256; ++byte)
    text += std::string(", \"<0x") + kDigits[byte / 16] + kDigits[byte % 16] + ">\": " + std::to_string(4 + byte);
  return text + "}}}";
}

ferry::Attachment text_file(const std::string& name, const std::string& contents) {
  const auto text = std::make_shared<const std::string>(contents);
  return {name, [text] { return ferry::memory_source(std::as_bytes(std::span(*text)), text); }};
}

ferry::Archive random_model() {
  std::mt19937 random(1);
  std::normal_distribution<float> weight(0, 0.02F);
  ferry::Archive model;
  const auto add_matrix = [&](const std::string& module, uint64_t rows, uint64_t columns) {
    std::vector<float> values(rows * columns);
    for (float& value : values) value = weight(random);
    model.tensors.add(ferry::Tensor::from_vector(module + ".weight", {rows, columns}, std::move(values)));
  };
  const auto add_norm = [&](const std::string& module) {
    model.tensors.add(ferry::Tensor::from_vector(module + ".weight", {kWidth}, std::vector<float>(kWidth, 1)));
  };

  add_matrix("model.embed_tokens", kTokens, kWidth);
  for (int i = 0; i < 4; ++i) {
    const std::string layer = "model.layers." + std::to_string(i);
    add_norm(layer + ".input_layernorm");
    for (const char* name : {".self_attn.q_proj", ".self_attn.k_proj", ".self_attn.v_proj", ".self_attn.o_proj"})
      add_matrix(layer + name, kWidth, kWidth);
    add_norm(layer + ".post_attention_layernorm");
    add_matrix(layer + ".mlp.gate_proj", 2 * kWidth, kWidth);
    add_matrix(layer + ".mlp.up_proj", 2 * kWidth, kWidth);
    add_matrix(layer + ".mlp.down_proj", kWidth, 2 * kWidth);
  }
  add_norm("model.norm");
  add_matrix("lm_head", kTokens, kWidth);
  model.attachments = {text_file("config.json", kConfig), text_file("tokenizer.json", tokenizer_json())};
  return model;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: write_model PATH");
  const ferry::Report report = ferry::convert(random_model(), argv[1]);
  std::cout << "wrote " << report.tensors.size() << " tensors, " << ferry::format_size(report.files.back().size)
            << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
