#include "convert/job_set.h"

#include <fmt/format.h>

#include <algorithm>
#include <typeinfo>
#include <unordered_set>

#include "base/fail.h"
#include "base/file_system.h"
#include "base/names.h"
#include "encodings/folded.h"
#include "tensorferry/detail/options.h"

namespace ferry {
namespace {

constexpr std::string_view kPlaceholder = "{quant}";

bool has_placeholder(std::string_view path) { return path.find(kPlaceholder) != std::string_view::npos; }

// With a folder as the destination, the mmproj is an input.
bool has_mmproj_pattern(const ConvertOptions& options, const std::string& destination) {
  return !destination.ends_with('/') && has_placeholder(options.mmproj);
}

std::vector<std::string> split_names(std::string_view list) {
  std::vector<std::string> names;
  for (const std::string& item : split_at_commas(list)) {
    names.emplace_back(trimmed(item));
    if (names.back().empty())
      fail<std::invalid_argument>("name {} in --quantize {} is empty", names.size(), quote(list));
  }
  return names;
}

// Returns the spelling that the format lists for a name, an alias or a number. A name that the format does not take is
// returned unchanged, for `check_job` to refuse.
std::string canonical_name(const FormatRow& format, const std::string& name) {
  const Quantizer* quantizer = format.target->quantizer;
  const std::string advice = quantizer != nullptr ? quantizer->advice_for(name) : "";
  if (advice.empty()) return name;
  // A quantizer gives the same advice for all spellings of a name. It may also do so for several plain types.
  const auto base_type = [&](const std::string& own) { return quantizer->check({.quantize = own}).base_type; };
  const Encoding type = base_type(name);
  for (const std::string& listed : quantizer->names()) {
    if (quantizer->advice_for(listed) == advice && base_type(listed) == type) return listed;
  }
  return std::string(type.name());
}

std::vector<std::string> canonical_names(const FormatRow& format, std::span<const std::string> given) {
  std::vector<std::string> names;
  for (const std::string& name : given) {
    names.push_back(canonical_name(format, name));
    const auto earlier = static_cast<size_t>(std::ranges::find(names, names.back()) - names.begin());
    if (earlier + 1 == names.size()) continue;
    const std::string spellings =
        given[earlier] == name ? "" : fmt::format(", as {} and {}", quote(given[earlier]), quote(name));
    fail<std::invalid_argument>("--quantize has {} twice{}; give it once", printable(names.back()), spellings);
  }
  return names;
}

void add_folders(std::vector<std::string>& folders, std::string_view pattern, std::string_view name) {
  const size_t end = pattern.find_last_not_of('/');
  for (size_t slash = pattern.find('/', pattern.find(kPlaceholder)); slash < end; slash = pattern.find('/', slash + 1))
    folders.push_back(replace_all(pattern.substr(0, slash), kPlaceholder, name));
}

[[noreturn]] void fail_for_lack_of_placeholder(const std::string& destination, size_t count) {
  if (destination.empty()) throw std::invalid_argument("a Sink takes one file, so quantize takes one name");
  const size_t name = destination.rfind('/') + 1;
  const size_t dot = destination.rfind('.');
  const size_t place = destination.ends_with('/')               ? name
                       : dot != std::string::npos && dot > name ? dot
                                                                : destination.size();
  const std::string cure = fmt::format("{}{}{}{}", destination.substr(0, place), place == name ? "" : "-", kPlaceholder,
                                       place == name ? "/" : destination.substr(place));
  fail<std::invalid_argument>(
      "--quantize has {} names, and each needs a path of its own; put {} in the destination, as in {}", count,
      kPlaceholder, quote(cure));
}

WarningHandler without_repeats(WarningHandler handler) {
  if (!handler) return handler;
  const auto given = std::make_shared<std::unordered_set<std::string>>();
  return [handler = std::move(handler), given](const std::string& message) {
    if (given->insert(message).second) handler(message);
  };
}

// An mmproj takes the type of a model that is F16, BF16 or F32. A set's mmproj does so only if it has no other member.
size_t mmproj_owner_among(std::span<const SetMember> members) {
  const auto is_quantized = [](const SetMember& member) {
    const std::optional<QuantizeOptions>& quantize = member.job.types.quantize;
    return quantize && quantize->base_type.is_quantized();
  };
  const auto found = std::ranges::find_if(members, is_quantized);
  return found == members.end() ? 0 : static_cast<size_t>(found - members.begin());
}

// Returns the message, with the names of the members at its start.
std::string about(const std::string& members, const std::string& message) {
  return message.starts_with(members + " ") ? message : fmt::format("{}: {}", members, message);
}

void run_for(const SetMember& member, const std::function<void()>& stage) try {
  stage();
} catch (const std::invalid_argument& error) {
  throw std::invalid_argument(about(member.name, error.what()));
} catch (const InexactError& error) {
  throw InexactError(about(member.name, error.what()));
} catch (const UnsupportedError& error) {
  throw UnsupportedError(about(member.name, error.what()));
} catch (const LimitError& error) {
  throw LimitError(about(member.name, error.what()));
} catch (const Error& error) {
  if (typeid(error) != typeid(Error)) throw;  // A damaged file or a failing server is not one member's fault.
  throw Error(about(member.name, error.what()));
}

struct SetWarning {
  std::string message;
  std::vector<std::string> members = {};
};

void give_warnings(std::span<const SetWarning> warnings, const JobSet& set) {
  const WarningHandler& handler = set.members[0].job.plan.on_warning;
  for (const auto& [message, members] : warnings) {
    const bool is_about_all = members.size() == set.members.size();
    warn(handler, "{}", is_about_all ? message : about(fmt::format("{}", fmt::join(members, ", ")), message));
  }
}

}  // namespace

bool asks_for_set(const ConvertOptions& options, const std::string& destination) {
  return options.quantize.find(',') != std::string::npos || has_placeholder(destination) ||
         has_mmproj_pattern(options, destination);
}

JobSet check_job_set(ConvertOptions options, std::string destination) {
  destination = portable_path(destination);
  options.mmproj = portable_path(options.mmproj);
  if (!asks_for_set(options, destination)) {
    const Job job = check_job(options, destination);
    return {{{canonical_name(job.format, options.quantize), job}}};
  }
  if (!options.fit.empty()) {
    fail<std::invalid_argument>("--fit writes one model, so it takes no --quantize, and no {} in a path", kPlaceholder);
  }
  if (options.quantize.empty()) {
    fail<std::invalid_argument>("{} in {} stands for a name of --quantize; give one, or take it out of the path",
                                kPlaceholder, quote(has_placeholder(destination) ? destination : options.mmproj));
  }
  const std::vector<std::string> given = split_names(options.quantize);
  if (given.size() > 1 && !has_placeholder(destination)) fail_for_lack_of_placeholder(destination, given.size());
  const std::vector<std::string> names = canonical_names(output_format(options.to, destination), given);

  JobSet set{{}, has_placeholder(destination) ? destination : ""};
  const bool has_own_mmproj = has_mmproj_pattern(options, destination);
  const bool has_nf4 = std::ranges::count(names, kNf4.name) != 0;
  ConvertOptions own = options;
  if (names.size() > 1) own.on_warning = without_repeats(options.on_warning);
  for (const std::string& name : names) {
    own.quantize = name;
    own.double_quant = options.double_quant && (name == kNf4.name || !has_nf4);
    if (has_own_mmproj) own.mmproj = replace_all(options.mmproj, kPlaceholder, name);
    set.members.push_back({name, check_job(own, replace_all(destination, kPlaceholder, name))});
    add_folders(set.members.back().folders, destination, name);
    if (has_own_mmproj) add_folders(set.members.back().folders, options.mmproj, name);
    // Only the first member's job is translated, so only it needs the contents of the files with metadata.
    own.metadata_file.clear();
    own.chat_template.clear();
    set.members.back().job.write.input_files = set.members[0].job.write.input_files;
  }
  if (names.size() > 1 && set.members[0].job.mmproj_types && !has_own_mmproj)
    set.mmproj_owner = mmproj_owner_among(set.members);
  return set;
}

void for_each_member(const JobSet& set, const std::function<void(const SetMember&, const WarningHandler&)>& stage) {
  if (set.members.size() == 1) return stage(set.members[0], set.members[0].job.plan.on_warning);
  // A member's plan may keep its handler, so the handlers share ownership of the list.
  const auto warnings = std::make_shared<std::vector<SetWarning>>();
  for (const SetMember& member : set.members) {
    const auto collect = [warnings, name = member.name](const std::string& message) {
      auto found = std::ranges::find(*warnings, message, &SetWarning::message);
      if (found == warnings->end()) found = warnings->insert(found, {message});
      if (std::ranges::count(found->members, name) == 0) found->members.push_back(name);
    };
    run_for(member, [&] { stage(member, collect); });
  }
  give_warnings(*warnings, set);
}

}  // namespace ferry
