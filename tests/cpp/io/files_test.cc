#include <filesystem>
#include <fstream>

#include "base/bytes.h"
#include "io/file_sink.h"
#include "io/paths.h"
#include "io/sources.h"
#include "io/staging.h"
#include "support.h"

namespace ferry::test {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

class Files : public testing::Test {
 protected:
  void SetUp() override { fs::create_directory(folder_); }
  void TearDown() override { fs::remove_all(folder_); }

  std::string path(std::string_view name) const { return (folder_ / name).string(); }
  Names names() const { return list_folder(folder_); }
  std::string contents(std::string_view name) const {
    const auto source = file_source(path(name));
    return read_string(*source, 0, source->size());
  }
  static void write(Sink& sink, std::string_view text) {
    sink.write(0, bytes_of(text));
    sink.flush();
    sink.commit();
  }

 private:
  fs::path folder_ = temporary_path_in(fs::temp_directory_path());
};

TEST_F(Files, AreReplacedOnlyOnCommit) {
  for (const bool allow_unnamed : {true, false}) {
    std::ofstream(path("out")) << "old";
    fs::permissions(path("out"), fs::perms::owner_read | fs::perms::owner_write);
    FileSink(path("out"), {.allow_unnamed = allow_unnamed}).write(0, bytes_of("abandoned"));
    EXPECT_EQ(contents("out"), "old");
    EXPECT_EQ(names(), Names{"out"});

    FileSink sink(path("out"), {.allow_unnamed = allow_unnamed});
    write(sink, "new");
    EXPECT_EQ(contents("out"), "new");
    EXPECT_EQ(names(), Names{"out"});
    EXPECT_EQ(fs::status(path("out")).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  }
}

TEST_F(Files, ThatShrinkWhileOpenAreTruncated) {
  Archive input;
  input.tensors.add(Tensor::from_vector("w", {10'000}, gaussian(10'000, 1)));
  convert(input, path("w.safetensors"));
  const Archive archive = open(path("w.safetensors"));
  fs::resize_file(path("w.safetensors"), 5000);
  EXPECT_THROW(convert(archive, path("w.npz")), TruncatedError);
  EXPECT_EQ(names(), Names{"w.safetensors"});
}

TEST_F(Files, GiveRowsAtAPitchUnlessTheyShrink) {
  std::ofstream(path("rows")) << "abcdefghij";
  const std::shared_ptr<const Source> source = file_source(path("rows"));
  std::string rows(6, ' ');
  source->read_rows(1, 2, 3, std::as_writable_bytes(std::span(rows)));
  EXPECT_EQ(rows, "bcefhi");
  fs::resize_file(path("rows"), 8);
  EXPECT_THROW(source->read_rows(1, 2, 3, std::as_writable_bytes(std::span(rows))), TruncatedError);
}

TEST_F(Files, StagedBesideOthersAreRolledBackIfAMoveFails) {
  std::ofstream(path("a")) << "old a";
  std::ofstream(path("b")) << "old b";
  {
    Staging staging(path("set"), Staging::Kind::kSiblings, false);
    write(*staging.add("a"), "new a");
    staging.add("b");  // This file is never committed, so moving it into place fails.
    EXPECT_THROW(staging.commit(), std::system_error);
  }
  EXPECT_EQ(names(), (Names{"a", "b"}));
  EXPECT_EQ(contents("a") + contents("b"), "old aold b");
}

TEST_F(Files, BeingStagedAreSafeFromASecondJob) {
  Staging first(path("out/"), Staging::Kind::kFolder, false);
  write(*first.add("a"), "first");
  EXPECT_THROW(Staging(path("out/"), Staging::Kind::kFolder, false), Error);
  first.commit();
  EXPECT_EQ(contents("out/a"), "first");
  EXPECT_EQ(names(), Names{"out"});
}

}  // namespace
}  // namespace ferry::test
