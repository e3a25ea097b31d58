// Converts. The settings are the rows of the option tables that the command line and Python use.
#include <fmt/format.h>
#include <tensorferry/convert.h>
#include <tensorferry/detail/frontend.h>
#include <tensorferry/detail/options.h>
#include <tensorferry/text.h>

#include <algorithm>
#include <mutex>

#include "callbacks.h"
#include "handles.h"
#include "report_json.h"

namespace ferry::c {
namespace {

class CallbackSink final : public Sink {
 public:
  explicit CallbackSink(const ferry_writer& writer) : writer_(writer) {}

  void reserve(uint64_t size) override {
    if (writer_.reserve != nullptr) call_back("reserve", [&] { return writer_.reserve(writer_.user_data, size); });
  }
  void write(uint64_t offset, std::span<const std::byte> bytes) override {
    if (bytes.empty()) return;
    const std::lock_guard lock(mutex_);
    call_back("write", [&] { return writer_.write(writer_.user_data, offset, bytes.data(), bytes.size()); });
  }
  void commit() override {}

 private:
  ferry_writer writer_;
  std::mutex mutex_;
};

// Writes straight into the block that the caller gets if the size is known in advance, and otherwise collects first.
class BlockSink final : public Sink {
 public:
  void reserve(uint64_t size) override {
    block_ = new_block(size);
    size_ = size;
  }
  void write(uint64_t offset, std::span<const std::byte> bytes) override {
    if (!block_) return unsized_.write(offset, bytes);
    std::ranges::copy(bytes, reinterpret_cast<std::byte*>(block_.get()) + offset);
  }
  void commit() override {
    if (block_) return;
    unsized_.commit();
    const std::vector<std::byte> collected = unsized_.take();
    reserve(collected.size());
    write(0, collected);
  }

  uint64_t size() const { return size_; }
  Block take() { return std::move(block_); }

 private:
  Block block_;
  uint64_t size_ = 0;
  MemorySink unsized_;
};

OptionTable settings_table(ConvertOptions& options) {
  OptionTable table = option_table(options);
  std::ranges::move(option_table(options.limits), std::back_inserter(table));
  return table;
}

const OptionRow& row_named(const OptionTable& table, std::string_view name) {
  const auto row = std::ranges::find(table, name, &OptionRow::keyword);
  if (row != table.end()) return *row;
  std::vector<std::string> names;
  for (const OptionRow& other : table) names.emplace_back(other.keyword);
  const std::string nearest = closest_match(name, names);
  throw std::invalid_argument("there is no such setting" + (nearest.empty() ? "" : "; did you mean " + nearest + "?"));
}

void apply_setting(const OptionTable& table, std::string_view setting) {
  const size_t equals = setting.find('=');
  const std::string_view name = setting.substr(0, equals);
  const bool has_value = equals != std::string_view::npos;
  try {
    const OptionRow& row = row_named(table, name);
    if (row.enabled != nullptr) {
      *row.enabled = !has_value || Value::parse("bool", setting.substr(equals + 1)) == Value(true);
    } else if (has_value) {
      row.set(std::string(setting.substr(equals + 1)));
    } else {
      throw std::invalid_argument(fmt::format("it needs a value, as in {}={}", name, row.placeholder));
    }
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument(fmt::format("the setting \"{}\": {}", printable(name), error.what()));
  }
}

ConvertOptions convert_options_from(const ferry_convert_options* theirs) {
  const ferry_convert_options given = struct_from(theirs, "options");
  ConvertOptions options;
  const OptionTable table = settings_table(options);
  for (const char* setting : items_of(given.settings, given.setting_count, "options->settings"))
    apply_setting(table, not_null(setting, "options->settings[i]"));
  if (given.importance != nullptr) {
    const TensorList& entries = checked(given.importance, "options->importance").archive.tensors;
    options.importance.assign(entries.begin(), entries.end());
  }
  options.on_warning = warning_handler(given.on_warning, given.user_data);
  options.on_progress = progress_handler(given.on_progress, given.should_cancel, given.user_data);
  options.poll = cancellation_poll(given.should_cancel, given.user_data);
  return options;
}

// `destination` is a path or a Sink.
template <class Destination>
Report write_archive(const ferry_archive* handle, Destination& destination, const ferry_convert_options* theirs) {
  Archive archive = checked(handle, "archive").archive;
  for (const auto& files : handle->origins) add_origins(archive, *files);
  const ConvertOptions options = convert_options_from(theirs);
  if (options.parts || !options.quantization_config.empty())
    refuse("options", "sets parts or quantization_config, but the archive is open already; give them to ferry_open");
  return convert(archive, destination, options);
}

void give_report(const Report& report, char** json) {
  if (json != nullptr) *json = copy_to_block(report_json(report)).release();
}

std::string setting_json(const OptionRow& row) {
  return fmt::format(R"({{"name": {}, "value": {}, "repeatable": {}, "help": {}}})", json_text(row.keyword),
                     json_text_or_null(row.placeholder), row.is_repeatable, json_text(row.help));
}

}  // namespace
}  // namespace ferry::c

using namespace ferry::c;

ferry_status ferry_convert_settings(char** json, ferry_error** error) {
  return guarded(error, [&] {
    char*& text = output(json, "json");
    ferry::ConvertOptions options;
    text = copy_to_block(json_array(settings_table(options), setting_json)).release();
  });
}

ferry_status ferry_convert(const char* source, const char* destination, const ferry_convert_options* options,
                           char** report, ferry_error** error) {
  return guarded(error, [&] {
    clear(report);
    give_report(ferry::convert(std::string(not_null(source, "source")), not_null(destination, "destination"),
                               convert_options_from(options)),
                report);
  });
}

ferry_status ferry_archive_write(const ferry_archive* archive, const char* destination,
                                 const ferry_convert_options* options, char** report, ferry_error** error) {
  return guarded(error, [&] {
    clear(report);
    const std::string path = not_null(destination, "destination");
    give_report(write_archive(archive, path, options), report);
  });
}

ferry_status ferry_archive_write_memory(const ferry_archive* archive, const ferry_convert_options* options,
                                        void** bytes, uint64_t* size, char** report, ferry_error** error) {
  return guarded(error, [&] {
    clear(bytes, size, report);
    not_null(bytes, "bytes");
    not_null(size, "size");
    BlockSink sink;
    give_report(write_archive(archive, sink, options), report);
    *size = sink.size();
    *bytes = sink.take().release();
  });
}

ferry_status ferry_archive_write_to(const ferry_archive* archive, const ferry_writer* writer,
                                    const ferry_convert_options* options, char** report, ferry_error** error) {
  return guarded(error, [&] {
    clear(report);
    const ferry_writer given = struct_from(not_null(writer, "writer"), "writer");
    not_null(given.write, "writer->write");
    CallbackSink sink(given);
    give_report(write_archive(archive, sink, options), report);
  });
}
