#include <filesystem>
#include <fstream>
#include <random>

#include "base/bytes.h"
#include "io/file_sink.h"
#include "io/move_in_turn.h"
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

  std::string path(std::string_view name) const { return join_path(folder_, name); }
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
  std::string folder_ = temporary_path_in(temporary_folder());
};

TEST_F(Files, AreReplacedOnlyOnCommit) {
  for (const bool allow_unnamed : {true, false}) {
    std::ofstream(path("out")) << "old";
    fs::permissions(path("out"), fs::perms::owner_read | fs::perms::owner_write);
    const fs::perms permissions = fs::status(path("out")).permissions();
    FileSink(path("out"), {.allow_unnamed = allow_unnamed}).write(0, bytes_of("abandoned"));
    EXPECT_EQ(contents("out"), "old");
    EXPECT_EQ(names(), Names{"out"});

    FileSink sink(path("out"), {.allow_unnamed = allow_unnamed});
    write(sink, "new");
    EXPECT_EQ(contents("out"), "new");
    EXPECT_EQ(names(), Names{"out"});
    EXPECT_EQ(fs::status(path("out")).permissions(), permissions);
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

// Each count of moves stands for a kill after that many.
TEST_F(Files, ThatWereMovedAsideComeBackInTheNextJob) {
  const std::vector<std::pair<std::string, std::string>> moves = {{"index", "set.partial/.aside/index/index"},
                                                                  {"a", "set.partial/.aside/index/a"},
                                                                  {"set.partial/a", "a"},
                                                                  {"set.partial/index", "index"}};
  for (size_t count = 0; count <= moves.size(); ++count) {
    fs::create_directories(path("set.partial/.aside/index"));
    for (const std::string name : {"a", "index", ".tensorferry"}) std::ofstream(path("set.partial/" + name)) << "new ";
    for (const std::string name : {"a", "index"}) std::ofstream(path(name)) << "old ";
    for (size_t i = 0; i < count; ++i) rename_path(path(moves[i].first), path(moves[i].second));
    { const Staging next(path("set"), Staging::Kind::kSiblings, false); }
    EXPECT_EQ(names(), (Names{"a", "index"}));
    EXPECT_EQ(contents("a") + contents("index"), count == moves.size() ? "new new " : "old old ") << count;
  }
}

TEST_F(Files, AreMovedInTurnWithoutLinks) {
  create_folder(path("staged"));
  for (const std::string name : {"a", "b", "index"}) std::ofstream(path("staged/" + name)) << "new ";
  for (const std::string name : {"a", "index"}) std::ofstream(path(name)) << "old ";
  move_in_turn(path("staged"), path(""), Names{"a", "b", "index"});
  EXPECT_EQ(contents("staged/.aside/index/a") + contents("staged/.aside/index/index"), "old old ");
  restore_old_files(path("staged"), path(""));
  EXPECT_EQ(contents("a") + contents("b") + contents("index"), "new new new ");
  EXPECT_TRUE(list_folder(path("staged")).empty());
}

TEST(Paths, AreSplitAndJoinedAsStdFilesystemDoes) {
  constexpr std::string_view kParts[] = {"a", "b.c", ".", "..", "/", "/"};
  std::mt19937 random(1);
  for (int trial = 0; trial < 2000; ++trial) {
    std::string text;
    for (size_t count = random() % 7; count > 0; --count) text += kParts[random() % std::size(kParts)];
    if (text.find("//") != std::string::npos) continue;  // On Windows it may start a network share.
    const fs::path expected(text);
    EXPECT_EQ(parent_path(text), expected.parent_path().generic_string()) << text;
    EXPECT_EQ(file_name_of(text), expected.filename().generic_string()) << text;
    EXPECT_EQ(normal_path(text), expected.lexically_normal().generic_string()) << text;
    EXPECT_EQ(join_path(text, "x"), (expected / "x").generic_string()) << text;
  }
}

TEST_F(Files, OfTheFinderLeaveAFolderEmpty) {
  create_folder(path("out"));
  std::ofstream(path("out/.DS_Store")) << "view";
  check_folder_destination(path("out/"));
  {
    Staging staging(path("out/"), Staging::Kind::kFolder, false);
    write(*staging.add("a"), "new");
    staging.commit();
  }
  EXPECT_EQ(list_folder(path("out")), (Names{".DS_Store", "a"}));
  EXPECT_THROW(check_folder_destination(path("out/")), Error);
}

TEST_F(Files, ThatTheDiskCannotTellApartAreRefused) {
  {
    Staging staging(path("out/"), Staging::Kind::kFolder, false);
    write(*staging.add("README.md"), "one");
    staging.declare("readme.md");
    // Where case matters, a link stands for the second spelling.
    make_hard_link(path("out.partial/README.md"), path("out.partial/readme.md"));
    EXPECT_THROW(staging.commit(), Error);
  }
  EXPECT_EQ(names(), Names{});
}

TEST_F(Files, ThatADesktopAddsToTheDestinationAreKept) {
  create_folder(path("out"));
  {
    Staging staging(path("out/"), Staging::Kind::kFolder, false);
    write(*staging.add("a"), "new");
    std::ofstream(path("out/desktop.ini")) << "icon";
    staging.commit();
  }
  EXPECT_EQ(contents("out/a") + contents("out/desktop.ini"), "newicon");
  EXPECT_EQ(names(), Names{"out"});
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
