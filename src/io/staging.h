#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/system.h"
#include "tensorferry/io.h"

namespace ferry {

// Output of several files. They gather in `<destination>.partial/`, and move into place on commit.
//
// A folder moves whole, in one rename. Files that go beside others move one by one: the last one added, which is the
// one that a reader opens, leaves first and arrives last, so that a mix of old and new shards never opens.
class Staging {
 public:
  enum class Kind : uint8_t { kFolder, kSiblings };

  // Removes what a killed run left, and throws if a live one is writing the same destination.
  Staging(const std::string& destination, Kind kind, bool sync);
  ~Staging();
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;

  // The caller commits the sink.
  std::unique_ptr<Sink> add(const std::string& name);
  void commit();

 private:
  void move_files();

  std::filesystem::path target_;  // The folder that will hold the files.
  std::filesystem::path staged_;
  bool moves_whole_;
  bool sync_;
  bool moved_ = false;
  std::optional<File> lock_;
  std::vector<std::string> names_;
};

// Throws unless `destination` is an empty folder, or could be made as one.
void check_folder_destination(const std::string& destination);

}  // namespace ferry
