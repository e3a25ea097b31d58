#include "base/posix/abandoned.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include "io/paths.h"

namespace ferry::test {
namespace {

TEST(AbandonedFiles, AreRemovedOnlyIfTheirProcessHasEnded) {
  const pid_t ended = ::fork();
  if (ended == 0) ::_exit(0);
  ASSERT_EQ(::waitpid(ended, nullptr, 0), ended);

  const std::string folder = temporary_path_in(temporary_folder());
  create_folder(folder);
  const std::string abandoned = path_owned_by(ended, folder);
  const std::string kept[] = {path_owned_by(::getpid(), folder), temporary_path_in(folder), abandoned + ".gguf"};
  File::create(abandoned, abandoned);
  for (const std::string& path : kept) File::create(path, path);

  remove_abandoned_files(folder);
  EXPECT_FALSE(path_exists(abandoned));
  for (const std::string& path : kept) EXPECT_TRUE(path_exists(path)) << path;
  remove_tree(folder);
}

}  // namespace
}  // namespace ferry::test
