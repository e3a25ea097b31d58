// A Delivery is the files that can appear in one step: a single file, a folder, or shards that lie side by side. A
// conversion is one delivery, or two if its mmproj goes to another folder. When all files are written, the deliveries
// are committed in turn, and the earlier ones are taken back if a later one fails.
#include "convert/delivery.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "io/paths.h"
#include "io/rollback.h"

namespace ferry {
namespace {

// A file of a conversion, and where its bytes go. The functions may run on any thread.
struct FileToFill {
  Conversion& conversion;
  size_t index;
  std::function<Sink&()> open;
  std::function<void()> close;
};

void fill_files(std::span<const FileToFill> files, const WriteOptions& options, uint64_t total) {
  struct Result {
    Conversion::Written written;
    std::vector<std::string> warnings;  // They wait here, since the handler must run on the calling thread.
  };
  std::vector<Result> results(files.size());
  std::vector<FillFile> requests;
  for (const auto& file : files) {
    const auto close = [&file, &result = results[requests.size()]](const FillResult& filled) {
      const auto keep = [&](const std::string& message) { result.warnings.push_back(message); };
      result.written = file.conversion.accept(file.index, filled, keep);
      file.close();
    };
    requests.push_back({file.conversion.files()[file.index].layout, file.open, close});
  }
  const auto progress = [&](uint64_t done) {
    if (options.on_progress) options.on_progress({done, total});
  };
  fill(requests, {options.threads, progress, options.verify});
  for (size_t i = 0; i < files.size(); ++i) {
    files[i].conversion.record(files[i].index, results[i].written);
    for (const std::string& message : results[i].warnings) warn(options.on_warning, "{}", message);
  }
  progress(total);
}

uint64_t data_size_of(std::span<const Conversion> conversions) {
  uint64_t total = 0;
  for (const Conversion& conversion : conversions) {
    for (const OutputFile& file : conversion.files()) total = saturating_add(total, file.layout.data_size());
  }
  return total;
}

class Delivery {
 public:
  virtual ~Delivery() = default;

  virtual void add_files_to(std::vector<FileToFill>& files) = 0;
  // The conversion's folders must exist by now.
  virtual CommitStep commit_step() = 0;
};

// A file that is nameless until the commit. If its folder does not exist yet, it waits in the nearest folder that does,
// so that a kill leaves no empty folder behind.
class FileDelivery final : public Delivery {
 public:
  FileDelivery(Conversion& conversion, size_t index)
      : conversion_(conversion),
        index_(index),
        path_(conversion.report().files[index].path),
        first_path_(first_path_for(path_)),
        sink_(first_path_,
              {.sync = conversion.job().write.sync, .label = path_, .withheld = conversion.withheld(index)}) {}

  void add_files_to(std::vector<FileToFill>& files) override {
    files.push_back({conversion_, index_, [this]() -> Sink& { return sink_; }, [this] { sink_.flush(); }});
  }

  CommitStep commit_step() override {
    return {{follow_links(path_)}, [this] { commit(); }};
  }

 private:
  static std::string first_path_for(const std::string& path) {
    std::string folder = folder_of(path);
    if (is_folder(folder)) return path;
    while (!is_folder(folder) && folder != folder_of(folder)) folder = folder_of(folder);
    return temporary_path_in(folder);
  }

  void commit() {
    sink_.commit();
    if (first_path_ == path_) return;
    try {
      rename_path(first_path_, path_);
    } catch (...) {
      remove_tree(first_path_);
      throw;
    }
    if (conversion_.job().write.sync) sync_folder(folder_of(path_));
  }

  Conversion& conversion_;
  size_t index_;
  std::string path_;
  std::string first_path_;
  FileSink sink_;
};

// The files of a conversion from index `first` on, which gather in a staging folder.
class StagedDelivery final : public Delivery {
 public:
  StagedDelivery(Conversion& conversion, size_t first)
      : conversion_(conversion),
        first_(first),
        staging_(conversion.job().destination, conversion.staging_kind(),
                 conversion.job().write.sync || replaces_files(conversion)),
        sinks_(conversion.files().size()) {
    conversion.prepare(staging_);
  }

  void add_files_to(std::vector<FileToFill>& files) override {
    for (size_t i = first_; i < sinks_.size(); ++i) {
      staging_.declare(conversion_.files()[i].name);
      files.push_back({conversion_, i, [this, i]() -> Sink& { return open(i); }, [this, i] { close(i); }});
    }
  }

  CommitStep commit_step() override {
    return {paths(), [this] { staging_.commit(); }};
  }

 private:
  static bool replaces_files(const Conversion& conversion) {
    const auto exists = [](const Report::File& file) { return path_exists(file.path); };
    return (!conversion.job().to_folder() && path_exists(conversion.job().destination)) ||
           std::ranges::any_of(conversion.report().files, exists);
  }

  Sink& open(size_t index) {
    sinks_[index] = staging_.start(conversion_.files()[index].name, conversion_.withheld(index));
    return *sinks_[index];
  }

  void close(size_t index) {
    const std::unique_ptr<Sink> sink = std::move(sinks_[index]);
    sink->flush();
    sink->commit();
  }

  // Returns the new folder, or else the entries that the commit puts into an existing one.
  std::vector<std::string> paths() const {
    const std::string folder = parent_path(conversion_.job().destination);
    if (conversion_.job().to_folder() && !is_folder(folder)) return {follow_links(folder)};
    std::vector<std::string> entries;
    for (const OutputFile& file : std::span(conversion_.files()).subspan(first_))
      entries.push_back(join_path(folder, file.name.substr(0, file.name.find('/'))));
    return entries;
  }

  Conversion& conversion_;
  size_t first_;
  Staging staging_;
  std::vector<std::unique_ptr<Sink>> sinks_;  // A sink is null except while its file is being written.
};

void create_folders_of(const Conversion& conversion, NewFolders& folders) {
  folders.create(conversion.folders(), conversion.withheld_from_folders(), conversion.job().write.sync);
}

void add_deliveries(Conversion& conversion, NewFolders& folders, std::vector<std::unique_ptr<Delivery>>& deliveries) {
  const size_t first = conversion.has_mmproj_apart() ? 1 : 0;
  const size_t count = conversion.files().size() - first;
  if (first != 0) deliveries.push_back(std::make_unique<FileDelivery>(conversion, 0));
  if (count == 1 && !conversion.job().to_folder()) {
    deliveries.push_back(std::make_unique<FileDelivery>(conversion, first));
  } else if (count != 0) {
    create_folders_of(conversion, folders);
    deliveries.push_back(std::make_unique<StagedDelivery>(conversion, first));
  }
}

}  // namespace

void write_files(std::span<Conversion> conversions) {
  const WriteOptions& options = conversions[0].job().write;
  const uint64_t total = data_size_of(conversions);
  if (options.on_progress) options.on_progress({0, total});

  NewFolders folders;  // It outlives the deliveries, whose staging folders may lie inside the new folders.
  std::vector<std::unique_ptr<Delivery>> deliveries;
  for (Conversion& conversion : conversions) add_deliveries(conversion, folders, deliveries);
  std::vector<FileToFill> files;
  for (const std::unique_ptr<Delivery>& delivery : deliveries) delivery->add_files_to(files);
  fill_files(files, options, total);

  Superseded old;
  for (const Conversion& conversion : conversions) {
    create_folders_of(conversion, folders);
    const Superseded own = conversion.superseded();
    old.overriding.insert(old.overriding.end(), own.overriding.begin(), own.overriding.end());
    old.replaced.insert(old.replaced.end(), own.replaced.begin(), own.replaced.end());
  }
  std::vector<CommitStep> steps(deliveries.size());
  std::ranges::transform(deliveries, steps.begin(), &Delivery::commit_step);
  old.remove_around([&] { commit_all(steps); });
}

void write_to(Conversion& conversion, Sink& sink) {
  const FileToFill file{conversion, 0, [&]() -> Sink& { return sink; }, [&] { sink.flush(); }};
  fill_files({&file, 1}, conversion.job().write, data_size_of({&conversion, 1}));
  sink.commit();
}

void measure_only(std::span<Conversion> conversions) {
  const WriteOptions& options = conversions[0].job().write;
  if (!options.report) return;
  DiscardingSink nowhere;
  std::vector<FileToFill> files;
  for (Conversion& conversion : conversions) {
    for (size_t i = 0; i < conversion.files().size(); ++i)
      files.push_back({conversion, i, [&]() -> Sink& { return nowhere; }, [] {}});
  }
  fill_files(files, options, data_size_of(conversions));
}

}  // namespace ferry
