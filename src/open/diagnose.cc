#include "open/diagnose.h"

#include <algorithm>

#include "base/fail.h"
#include "io/sources.h"

namespace ferry {
namespace {

using namespace std::string_view_literals;

struct Signature {
  size_t offset;
  std::string_view bytes;
  std::string_view what;
};

constexpr std::string_view kOldGgml =
    "a ggml file from before GGUF, which tensorferry does not read; get a GGUF of the model";
constexpr std::string_view kOldestTorch =
    "a tar archive; unpack it first, or if it is a checkpoint in PyTorch's oldest format, load it there and save it "
    "again";
constexpr std::string_view kPickle =
    "a plain Python pickle, not one that torch.save wrote; tensorferry does not read it";

constexpr Signature kSignatures[] = {
    {0, "lmgg", kOldGgml},
    {0, "fmgg", kOldGgml},
    {0, "tjgg", kOldGgml},
    {0, "\x89HDF", "an HDF5 file, which tensorferry does not read"},
    {0, "\x1F\x8B\x08", "compressed with gzip; decompress it first"},
    {0, "\x28\xB5\x2F\xFD", "compressed with Zstandard; decompress it first"},
    {0, "\xFD\x37zXZ", "compressed with XZ; decompress it first"},
    {0, "BZh", "compressed with bzip2; decompress it first"},
    {0, "././@PaxHeader", kOldestTorch},
    {0, "sys_info\0"sv, kOldestTorch},
    {257, "ustar", "a tar archive; unpack it first"},
    {64, "\xEF\xBE\xAD\xDE", "the weights of a Core ML model, without their names; give its .mlpackage or .mlmodelc"},
    {0, "\x80\x02", kPickle},
    {0, "\x80\x03", kPickle},
    {0, "\x80\x04", kPickle},
    {0, "\x80\x05", kPickle},
};

void diagnose_text(const Source& source, std::string_view head) {
  const std::string converted = text_file_as_utf8(std::string(head));
  const std::string_view text = trimmed(converted);
  refuse_lfs_pointer(source, text);
  const std::string lower = lower_case(text);
  if (lower.starts_with('<')) {
    const bool xml = lower.starts_with("<?xml") && lower.find("html") == std::string::npos;
    fail_in(source, "this is {}, not a file of tensors; the download may have fetched an error or a login page",
            xml ? "an XML document" : "an HTML page");
  }
  const bool plain = std::ranges::none_of(text, [](char c) { return static_cast<uint8_t>(c) < '\t'; });
  if (plain && !text.empty() && is_utf8(text.substr(0, text.find_last_of(" \n")))) {
    fail_in(source, "this is text, not a file of tensors; it starts {}", quote(first_code_points(text, 60)));
  }
}

}  // namespace

void fail_unrecognized(const Source& source, std::string_view head) {
  constexpr uint64_t kSmallestFile = 10;
  if (head.empty()) fail_in(source, "the file is empty (0 bytes); its download or copy may have failed");
  if (head.size() < kSmallestFile) {
    fail_in<TruncatedError>(source, "truncated: any file of tensors needs {} bytes, but only {} were found",
                            kSmallestFile, head.size());
  }
  for (const Signature& signature : kSignatures) {
    if (head.substr(std::min(signature.offset, head.size())).starts_with(signature.bytes)) {
      fail_in<UnsupportedError>(source, "this is {}", signature.what);
    }
  }
  diagnose_text(source, head);
  if (head.find_first_not_of('\0') == std::string_view::npos) {
    fail_in(source, "the file starts with nothing but zeros; its download may not have finished");
  }
  fail_in(source, "this is not a safetensors, GGUF, NumPy, PyTorch, SBS, Core ML or TIFF file; it starts {}",
          quote(head.substr(0, 16)));
}

}  // namespace ferry
