#include "open/diagnose.h"

#include <algorithm>

#include "base/fail.h"
#include "base/names.h"
#include "io/paths.h"
#include "io/sources.h"

namespace ferry {
namespace {

using namespace std::string_view_literals;

// The magic bytes of a kind of file that we do not read. `what` completes the sentence "this is ...".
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
constexpr std::string_view kNetCdf =
    "a NetCDF file, which tensorferry does not read; gdal_translate can make a GeoTIFF of one of its variables";
constexpr std::string_view kJpeg2000 =
    "a JPEG 2000 image, which tensorferry does not read; gdal_translate can make a GeoTIFF of it";

constexpr Signature kSignatures[] = {
    {0, "lmgg", kOldGgml},
    {0, "fmgg", kOldGgml},
    {0, "tjgg", kOldGgml},
    {0, "algg", kOldGgml},
    {0, "MZqFpD", "a llamafile, which is a program with a GGUF inside; unzip it to get the GGUF"},
    {0, "\x89HDF", "an HDF5 file, as Keras and NetCDF-4 write, which tensorferry does not read"},
    {0, "\0\0\x06\x08"sv, "the index of a TensorFlow checkpoint, which tensorferry does not read"},
    {4, "TFL3", "a TensorFlow Lite model, which tensorferry does not read"},
    {4, "ORTM", "an ONNX Runtime model, which tensorferry does not read"},
    {4, "ET12", "an ExecuTorch program, which tensorferry does not read"},
    {2, "\n\x05<", "a SentencePiece tokenizer, which holds no tensors; give the model's folder"},
    {0, "MATLAB ", "a MATLAB file, which tensorferry does not read"},
    {0, "PAR1", "a Parquet table, which tensorferry does not read"},
    {0, "ARROW1", "an Arrow table, which tensorferry does not read"},
    {0, "SQLite format 3", "an SQLite database, such as a GeoPackage, which tensorferry does not read"},
    {0, "CDF\x01", kNetCdf},
    {0, "CDF\x02", kNetCdf},
    {0, "CDF\x05", kNetCdf},
    {4, "jP  \r\n", kJpeg2000},
    {0, "\xFF\x4F\xFF\x51", kJpeg2000},
    {0, "\xFF\xD8\xFF", "a JPEG image; of images, tensorferry reads only TIFF"},
    {0, "\x89PNG", "a PNG image; of images, tensorferry reads only TIFF"},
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

// If `bytes` start with the protobuf tag `tag`, returns what follows that field's tag and length. Otherwise returns an
// empty view.
std::string_view inside_field(std::string_view bytes, char tag) {
  if (!bytes.starts_with(tag)) return {};
  do {
    bytes.remove_prefix(1);
  } while (!bytes.empty() && (bytes[0] & 0x80) != 0);
  return bytes.substr(bytes.empty() ? 0 : 1);
}

// An ONNX ModelProto starts with its version (protobuf field 1), usually the producer's name (field 2), and then one of
// the fields 3 to 7, which a Core ML model never has.
bool starts_onnx(std::string_view head) {
  constexpr std::string_view kTagsOfFields3To7 = "\x1A\x22\x28\x32\x3A";
  if (head.size() < 4 || head[0] != '\x08' || static_cast<uint8_t>(head[1]) >= 64) return false;
  const auto name_size = static_cast<uint8_t>(head[3]);
  const size_t next = head[2] == '\x12' ? size_t{4} + name_size : 2;
  if (head[2] == '\x12' && name_size >= 128) return false;
  return next < head.size() && kTagsOfFields3To7.find(head[next]) != std::string_view::npos;
}

// A TensorFlow SavedModel starts with the version 1 and a MetaGraphDef (field 2). That starts with a MetaInfoDef (field
// 1), which starts with its list of ops (field 2). At that depth, a Core ML model has field 1, the name of its first
// input.
bool starts_saved_model(std::string_view head) {
  return head.starts_with("\x08\x01") && inside_field(inside_field(head.substr(2), '\x12'), '\x0A').starts_with('\x12');
}

// Flax saves a MessagePack map. Its first byte gives up to 15 entries, or is 0xDE before a count of two bytes. A short
// string follows as the first key.
bool starts_msgpack_map(std::string_view head) {
  const auto first = static_cast<uint8_t>(head[0]);
  if (first != 0xDE && (first < 0x81 || first > 0x8F)) return false;
  const std::string_view key = head.substr(first == 0xDE ? 3 : 1);
  const auto marker = static_cast<uint8_t>(key[0]);
  const std::string_view name = key.substr(1, marker & 0x1FU);
  return marker > 0xA0 && marker < 0xC0 && printable(name) == name;
}

// Completes "this is ..." for a binary file of a known kind, and returns nothing for any other.
std::string_view foreign_kind(std::string_view head) {
  for (const Signature& signature : kSignatures) {
    if (head.substr(std::min(signature.offset, head.size())).starts_with(signature.bytes)) return signature.what;
  }
  if (starts_onnx(head)) return "an ONNX model, which tensorferry does not read; use the weights that it was made from";
  if (starts_saved_model(head)) return "a TensorFlow SavedModel, which tensorferry does not read";
  if (starts_msgpack_map(head)) return "a MessagePack file, such as a Flax checkpoint, which tensorferry does not read";
  return {};
}

// Adds advice after the system's own words, which std::system_error puts at the end of its message.
class SystemErrorWithHint final : public std::system_error {
 public:
  SystemErrorWithHint(const std::system_error& error, const std::string& hint)
      : std::system_error(error), message_(error.what() + hint) {}

  const char* what() const noexcept override { return message_.what(); }

 private:
  std::runtime_error message_;  // Unlike a string, it can be copied without throwing.
};

// Throws if the file is text, and otherwise returns.
void diagnose_text(const Source& source, std::string_view head) {
  const std::string converted = text_file_as_utf8(std::string(head));
  const std::string_view text = trimmed(converted);
  refuse_lfs_pointer(source, text);
  const std::string lower = lower_case(text);
  if (lower.starts_with('<')) {
    if (lower.find("<vrtdataset") != std::string::npos) {
      fail_in<UnsupportedError>(source,
                                "this is a GDAL virtual raster (VRT), which only refers to other files; open those, or "
                                "make a GeoTIFF of it with gdal_translate");
    }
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

bool is_foreign_protobuf(std::string_view head) { return starts_onnx(head) || starts_saved_model(head); }

void fail_unrecognized(const Source& source, std::string_view head) {
  constexpr uint64_t kSmallestFile = 10;
  if (head.empty()) fail_in(source, "the file is empty (0 bytes); its download or copy may have failed");
  if (head.size() < kSmallestFile) {
    fail_in<TruncatedError>(source, "truncated: any file of tensors needs {} bytes, but only {} were found",
                            kSmallestFile, head.size());
  }
  if (const std::string_view kind = foreign_kind(head); !kind.empty())
    fail_in<UnsupportedError>(source, "this is {}", kind);
  diagnose_text(source, head);
  if (head.find_first_not_of('\0') == std::string_view::npos) {
    fail_in(source, "the file starts with nothing but zeros; its download may not have finished");
  }
  fail_in(source, "this is not a safetensors, GGUF, NumPy, PyTorch, SBS, Core ML or TIFF file; it starts {}",
          quote(head.substr(0, 16)));
}

void suggest_hub_url(const std::string& path, const std::system_error& error) {
  constexpr std::string_view kFileEndings[] = {"safetensors", "gguf", "json", "bin", "pt",   "pth",       "ckpt",
                                               "npy",         "npz",  "sbs",  "tif", "tiff", "mlpackage", "mlmodelc"};
  // A revision or a file may follow the repository's name.
  const std::string repository = path.substr(0, path.find_first_of("@/", path.find('/') + 1));
  const std::string name = lower_case(repository);
  if (error.code() != std::errc::no_such_file_or_directory || !glob_matches("[a-z0-9]*/[a-z0-9_]*", name)) return;
  if (glob_matches("*[!a-z0-9._/-]*", name) || path_exists(repository)) return;
  if (std::ranges::count(kFileEndings, name.substr(name.rfind('.') + 1)) != 0) return;
  throw SystemErrorWithHint(error, fmt::format("; if it is on the Hugging Face Hub, write hf://{}", printable(path)));
}

}  // namespace ferry
