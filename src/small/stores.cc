// Takes the place of the stores in remote/, which need the network. Paths and file:// URLs do not come here.
#include "remote/locate.h"
#include "small/left_out.h"
#include "tensorferry/detail/frontend.h"

namespace ferry {
namespace {

[[noreturn]] void refuse_url(std::string_view start, std::string_view rest) {
  fail_as_left_out(without_secrets(std::string(start).append(rest)), "URLs", "download the model, and give its path");
}

}  // namespace

Place remote::locate_on_web(std::string_view url, const OpenOptions& /*options*/) { refuse_url("", url); }

Place remote::locate_on_hub(std::string_view rest, const OpenOptions& /*options*/) { refuse_url("hf://", rest); }

Place remote::locate_in_s3(std::string_view rest, const OpenOptions& /*options*/) { refuse_url("s3://", rest); }

Place remote::locate_in_ollama(std::string_view name, const OpenOptions& /*options*/) {
  fail_as_left_out(without_secrets(std::string("ollama://").append(name)), "Ollama's names",
                   "give the path of the model's GGUF");
}

}  // namespace ferry
