// Repositories of the Hugging Face Hub. The variables and the cache's layout are those of huggingface_hub.
#include <algorithm>

#include "base/fail.h"
#include "base/json.h"
#include "base/names.h"
#include "io/config_file.h"
#include "io/paths.h"
#include "io/sources.h"
#include "remote/environment.h"
#include "remote/http_source.h"
#include "remote/locate.h"
#include "remote/remote_store.h"
#include "tensorferry/detail/frontend.h"

namespace ferry::remote {
namespace {

bool is_commit(std::string_view text) {
  return text.size() == 40 && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

bool stays_inside(const std::string& path) { return path_inside("", path) == path && path != "."; }

std::string first_line_of(const std::string& path, const Limits& limits) {
  if (!Place(path).is_file()) return {};
  const std::string contents = text_file_as_utf8(read_whole(*file_source(path), limits));
  const std::string_view text = trimmed(contents);
  return std::string(trimmed(text.substr(0, text.find('\n'))));
}

// [datasets/ or spaces/]org/repo[@revision][/path]
struct Address {
  explicit Address(std::string_view rest) {
    const std::string given = without_secrets(fmt::format("hf://{}", rest));
    const auto take = [&](std::string_view ends) {
      const std::string_view part = rest.substr(0, rest.find_first_of(ends));
      rest.remove_prefix(part.size());
      return std::string(part);
    };
    const auto skip = [&](std::string_view start) {
      const bool found = rest.starts_with(start);
      if (found) rest.remove_prefix(start.size());
      return found;
    };
    for (const std::string_view other : {"datasets", "spaces", "models"}) {
      if (kind == "models" && skip(fmt::format("{}/", other))) kind = other;
    }
    repository = take("/@");
    if (rest.size() > 1 && skip("/")) repository += '/' + take("/@");
    if (skip("@")) {
      revision = skip("refs/pr/") ? "refs/pr/" : skip("refs/convert/") ? "refs/convert/" : "";
      revision += unescape(take("/"));
    }
    skip("/");
    path = rest;
    if (!stays_inside(repository) || escape_path(repository) != repository || !stays_inside(revision) ||
        !(path.empty() || stays_inside(path))) {
      fail<std::invalid_argument>("{} is not of the form hf://org/repo[@revision][/file]", quote(given));
    }
  }

  std::string prefixed() const { return kind == "models" ? repository : kind + '/' + repository; }
  std::string name() const { return "hf://" + prefixed() + (revision == "main" ? "" : '@' + escape(revision)); }

  std::string kind = "models";
  std::string repository;
  std::string revision = "main";
  std::string path;
};

std::string hub_home() {
  return path_variable({"HF_HOME"}, path_variable({"XDG_CACHE_HOME"}, "~/.cache") + "/huggingface");
}

std::string find_token(const Limits& limits) {
  if (is_on({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) return {};
  if (const std::string token = first_variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}); !token.empty())
    return header_safe(token, "HF_TOKEN");
  const std::string path = path_variable({"HF_TOKEN_PATH"}, hub_home() + "/token");
  return header_safe(first_line_of(path, limits), "the token in " + printable(path));
}

std::string advise(const Response& response, const std::string& page, bool has_token) {
  constexpr std::string_view kHow = "set HF_TOKEN, or run `hf auth login`";
  const std::string code = response.header("x-error-code");
  if (code == "RevisionNotFound") return fmt::format("the repository has no such revision; see {}", page);
  if (code == "EntryNotFound") return fmt::format("the repository has no such file; see {}", page);
  if (code == "GatedRepo" || response.status == 403) {
    return has_token
               ? fmt::format(
                     "the model is gated or private: ask for access at {}, and check that the token in "
                     "HF_TOKEN or from `hf auth login` may read it",
                     page)
               : fmt::format("the model is gated, so it needs a token: ask for access at {}, then {}", page, kHow);
  }
  if (response.status == 401 && has_token)
    return fmt::format("the token is not valid, or not for this repository; check the name, and {}", kHow);
  if (response.status == 401)
    return fmt::format(
        "there is no such repository, or it is private or gated and needs a token: check the name, or {}", kHow);
  return fmt::format("check the names of the repository, the revision and the file at {}; a private one needs a token",
                     page);
}

class Hub final : public RemoteStore {
 public:
  Hub(Address address, const Limits& limits)
      : address_(std::move(address)),
        limits_(limits),
        cache_(fmt::format("{}/{}--{}", path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, hub_home() + "/hub"),
                           address_.kind, replace_all(address_.repository, "/", "--"))) {
    const std::string endpoint = first_variable({"HF_ENDPOINT"});
    std::optional<Url> url = Url::parse(endpoint.empty() ? "https://huggingface.co" : endpoint);
    if (!url) fail<std::invalid_argument>("HF_ENDPOINT is not an http or https URL");
    endpoint_ = std::move(*url);
    while (endpoint_.path.ends_with('/')) endpoint_.path.pop_back();

    const std::string token = find_token(limits);
    Credentials credentials{endpoint_.origin()};
    if (!token.empty()) credentials.headers = {"Authorization: Bearer " + token};
    const std::string page = printable(fmt::format("{}{}/{}", endpoint_.origin(), endpoint_.path, address_.prefixed()));
    access_ = std::make_shared<Access>(
        std::move(credentials),
        [page, has_token = !token.empty()](const Response& response) { return advise(response, page, has_token); });
    // It bounds one stall, which is a third of our patience. Ours is the least.
    if (const auto seconds = parse_number<uint16_t>(first_variable({"HF_HUB_DOWNLOAD_TIMEOUT"}));
        seconds && first_variable({"TENSORFERRY_HTTP_TIMEOUT"}).empty()) {
      access_->patience = std::max<std::chrono::milliseconds>(access_->patience, 3 * std::chrono::seconds(*seconds));
    }
    if (is_commit(address_.revision)) commit_ = address_.revision;
  }

  // The cache is of use only for the commit that the revision names now; unless the hub cannot say.
  void consult_cache(const WarningHandler& on_warning) {
    const std::string known = commit_.empty() ? first_line_of(cache_ + "/refs/" + address_.revision, limits_) : commit_;
    const bool cached =
        is_commit(known) && path_exists(fmt::format("{}/snapshots/{}/{}", cache_, known, address_.path));
    if (is_on({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"})) {
      if (!cached) fail_as_not_cached(address_.path);
    } else {
      try {
        if (cached && (commit_.empty() || !Place(snapshot_path(address_.path)).is_file())) files();
        return;
      } catch (const RemoteError& error) {
        if (error.status() == 404) throw;
        warn(on_warning, "{}; the copy in the cache is read instead", error.what());
      }
    }
    commit_ = known;
    offline_ = true;
  }

  std::string name_of(const std::string& path) const override {
    return address_.name() + (path.empty() ? "" : '/' + path);
  }

 private:
  using Files = std::shared_ptr<const std::vector<std::string>>;

  std::string commit() const {
    const std::lock_guard lock(mutex_);
    return commit_;
  }

  // Every file then comes from the same commit, even if the branch moves.
  void pin(const std::string& commit) const {
    const std::lock_guard lock(mutex_);
    if (commit_.empty() && is_commit(commit)) commit_ = commit;
  }

  std::string snapshot_path(const std::string& path) const {
    return fmt::format("{}/snapshots/{}/{}", cache_, commit(), path);
  }

  Resource resource(std::string name, const std::string& path) const {
    Url url = endpoint_;
    url.path += path;
    return {std::move(name), std::move(url), access_};
  }

  std::string pinned_revision() const { return commit().empty() ? escape(address_.revision) : commit(); }

  [[noreturn]] void fail_as_not_cached(const std::string& path) const {
    throw RemoteError(fmt::format("{}: it is not in the cache, and the hub is out of reach or HF_HUB_OFFLINE is set",
                                  printable(name_of(path))),
                      404);
  }

  // Null for a mirror that has the files, but not the API.
  Files files() const {
    std::unique_lock lock(mutex_);
    if (files_) return *files_;
    lock.unlock();
    const Files found = fetch_files();
    lock.lock();
    return files_.emplace(found);
  }

  Files fetch_files() const {
    const std::string path =
        fmt::format("/api/{}/{}/revision/{}", address_.kind, address_.repository, pinned_revision());
    std::string text;
    try {
      text = fetch_text(resource(address_.name(), path), limits_.max_header_size);
    } catch (const Refusal& refusal) {
      if (refusal.status() != 404 || !refusal.response().header("x-error-code").empty()) throw;
      return nullptr;
    }
    const Config info(parse_config(std::move(text), address_.name() + ": the hub's answer", limits_), address_.name());
    pin(info.text("sha"));
    if (info.find("siblings") == nullptr) return nullptr;
    std::vector<std::string> names;
    for (const Json& file : info.list("siblings")) {
      if (const Json* name = file.find("rfilename")) names.push_back(name->text);
    }
    return std::make_shared<const std::vector<std::string>>(std::move(names));
  }

  std::shared_ptr<const Names> list_anew(const std::string& prefix) const override {
    Names names;
    if (offline_) {
      const Place folder(snapshot_path(prefix));
      for (const std::string& name : folder.is_folder() ? folder.list_or_try({}) : std::vector<std::string>())
        names.insert((folder / name).is_folder() ? name + '/' : name);
    } else if (const Files all = files()) {
      for (const std::string& file : *all) add_name(file, prefix, names);
    } else {
      return nullptr;
    }
    return std::make_shared<const Names>(std::move(names));
  }

  std::shared_ptr<const Source> open_anew(const std::string& path, uint64_t first_request) const override {
    if (const Place cached(snapshot_path(path)); !commit().empty() && cached.is_file())
      return relabelled(cached.open(), name_of(path), commit());
    if (offline_) fail_as_not_cached(path);
    const auto file = std::make_shared<Resource>(resource(
        name_of(path), fmt::format("/{}/resolve/{}/{}", address_.prefixed(), pinned_revision(), escape_path(path))));
    const std::shared_ptr<const Source> source = http_source(file, first_request);
    pin(file->identity.value().response.header("x-repo-commit"));
    return commit().empty() ? source : relabelled(source, name_of(path), commit());
  }

  const Address address_;
  const Limits limits_;
  const std::string cache_;  // The repository's folder in it.
  Url endpoint_;
  std::shared_ptr<Access> access_;
  bool offline_ = false;

  mutable std::mutex mutex_;
  mutable std::string commit_;
  mutable std::optional<Files> files_;
};

}  // namespace

Place locate_on_hub(std::string_view rest, const OpenOptions& options) {
  const Address address(rest);
  const auto hub = std::make_shared<Hub>(address, options.limits);
  hub->consult_cache(options.on_warning);
  return RemoteStore::place_in(hub, address.path, options);
}

}  // namespace ferry::remote
