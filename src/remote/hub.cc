// The store for repositories of the Hugging Face Hub, with the environment variables of huggingface_hub. The first
// response that names a commit pins it, and every file is then read at that commit, from the local cache if it is
// there.
#include <algorithm>

#include "base/fail.h"
#include "base/json.h"
#include "io/config_file.h"
#include "io/paths.h"
#include "io/sources.h"
#include "remote/environment.h"
#include "remote/http_source.h"
#include "remote/hub_cache.h"
#include "remote/locate.h"
#include "remote/remote_store.h"
#include "tensorferry/detail/frontend.h"

namespace ferry::remote {
namespace {

bool stays_inside(const std::string& path) { return path_inside("", path) == path && path != "."; }

// The parts of an hf:// URL, which has the form [datasets/ or spaces/]org/repo[@revision][/path].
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

// Returns the target of `Link: <https://...>; rel="next"`, or nothing on the last page.
std::string next_page(const Response& response) {
  const std::string links = response.header("link");
  for (size_t start = links.find('<'), next = 0; start != std::string::npos; start = next) {
    const size_t end = links.find('>', start);
    if (end == std::string::npos) break;
    next = links.find('<', end);
    std::string parameters = lower_case(links.substr(end, next - end));
    std::erase_if(parameters, [](char c) { return c == ' ' || c == '"'; });
    if (parameters.find(";rel=next") != std::string::npos) return links.substr(start + 1, end - start - 1);
  }
  return {};
}

// Returns whether a 404 means that a mirror lacks this API call. The hub's own 404s always have an error code.
bool lacks_api(const HttpError& error) {
  return error.status() == 404 && error.response().header("x-error-code").empty();
}

std::string advice_for_hub(const Response& response, const std::string& page, bool has_token) {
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
      : address_(std::move(address)), limits_(limits), cache_(address_.kind, address_.repository, limits) {
    const std::string endpoint = first_variable({"HF_ENDPOINT"});
    std::optional<Url> url = Url::parse(endpoint.empty() ? "https://huggingface.co" : endpoint);
    if (!url) fail<std::invalid_argument>("HF_ENDPOINT is not an http or https URL");
    endpoint_ = std::move(*url);
    while (endpoint_.path.ends_with('/')) endpoint_.path.pop_back();

    const std::string token = find_hub_token(limits);
    Credentials credentials{endpoint_.origin()};
    if (!token.empty()) credentials.headers = {"Authorization: Bearer " + token};
    const std::string page = printable(fmt::format("{}{}/{}", endpoint_.origin(), endpoint_.path, address_.prefixed()));
    access_ =
        std::make_shared<Access>(std::move(credentials), [page, has_token = !token.empty()](const Response& response) {
          return advice_for_hub(response, page, has_token);
        });
    access_->waits_out_rate_limits = true;
    // HF_HUB_DOWNLOAD_TIMEOUT bounds one stall, which may take a third of our timeout. It can only raise the timeout.
    if (const auto seconds = parse_number<uint16_t>(first_variable({"HF_HUB_DOWNLOAD_TIMEOUT"}));
        seconds && first_variable({"TENSORFERRY_HTTP_TIMEOUT"}).empty()) {
      access_->timeout = std::max<std::chrono::milliseconds>(access_->timeout, 3 * std::chrono::seconds(*seconds));
    }
    if (is_commit(address_.revision)) commit_ = address_.revision;
  }

  // Decides whether to work offline, from huggingface_hub's cache alone. Online, cached files are used only if they
  // belong to the commit that the revision names now. If the hub cannot be reached, falling back to a cache that may be
  // stale or partial needs `allow_inexact`.
  void consult_cache(const OpenOptions& options) {
    const std::string known = commit_.empty() ? cache_.commit_of(address_.revision) : commit_;
    const bool cached = is_commit(known) && path_exists(cache_.path_of(known, address_.path));
    if (is_on({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"})) {
      if (!cached) fail_as_not_cached(address_.path);
    } else {
      try {
        if (cached && (commit_.empty() || !Place(cache_.path_of(known, address_.path)).is_file())) files();
        return;
      } catch (const RemoteError& error) {
        if (error.status() == 404) throw;
        if (commit_.empty() || !cache_.has_tree(known)) {
          inexact(options, "{}. The copy in the cache, which HF_HUB_OFFLINE=1 reads, may {}", error.what(),
                  commit_.empty() ? "be of an older commit" : "lack some files");
        }
      }
    }
    commit_ = known;
    offline_ = true;
    files_ = std::make_shared<const FileList>(
        FileList{.is_complete = true, .paths = cache_.files_of(known, Leniency::of(options))});
  }

  std::string name_of(const std::string& path) const override {
    return address_.name() + (path.empty() ? "" : '/' + path);
  }

 private:
  // The repository's files, from the `siblings` of the hub's revision call or from the cache.
  struct FileList {
    bool has_api = true;
    bool is_complete = false;
    std::vector<std::string> paths = {};  // Sorted.
  };
  using Files = std::shared_ptr<const FileList>;

  std::string commit() const {
    const std::lock_guard lock(mutex_);
    return commit_;
  }

  // Fixes the commit for all later requests, so that the files match even if the branch moves.
  void pin(const std::string& commit) const {
    const std::lock_guard lock(mutex_);
    if (commit_.empty() && is_commit(commit)) commit_ = commit;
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

  std::string api_path(std::string_view call) const {
    return fmt::format("/api/{}/{}/{}/{}", address_.kind, address_.repository, call, pinned_revision());
  }

  Files files() const {
    std::unique_lock lock(mutex_);
    if (files_) return files_;
    lock.unlock();
    Files found = std::make_shared<const FileList>(fetch_files());
    lock.lock();
    return files_ = std::move(found);
  }

  FileList fetch_files() const {
    // The hub cuts the `siblings` of a large repository short, and does not say so.
    constexpr size_t kFewestThatMayBeCut = 1000;
    std::string text;
    try {
      text = fetch(resource(address_.name(), api_path("revision")), limits_.max_header_size).body;
    } catch (const HttpError& error) {
      if (!lacks_api(error)) throw;
      return {.has_api = false};
    }
    const Config info(parse_config(std::move(text), address_.name() + ": the hub's answer", limits_), address_.name());
    pin(info.text("sha"));
    FileList list;
    for (const Json& file : info.list("siblings")) {
      if (const Json* name = file.find("rfilename")) list.paths.push_back(name->text);
    }
    std::ranges::sort(list.paths);
    list.is_complete = !list.paths.empty() && list.paths.size() < kFewestThatMayBeCut;
    return list;
  }

  // Lists one folder through the paged tree API. Returns nullopt if the server lacks that API.
  std::optional<Names> fetch_tree(const std::string& prefix) const {
    const std::string folder = prefix.empty() ? "" : '/' + escape(prefix.substr(0, prefix.size() - 1));
    Resource first = resource(name_of(prefix), api_path("tree") + folder);
    Url url = first.url;
    Names names;
    Response page;
    try {
      page = fetch(std::move(first), limits_.max_header_size);
    } catch (const HttpError& error) {
      if (lacks_api(error)) return std::nullopt;
      if (error.response().header("x-error-code") != "EntryNotFound") throw;
      return names;
    }
    for (size_t pages = 1;; ++pages) {
      add_tree_entries(page, prefix, names);
      const std::string link = next_page(page);
      if (link.empty()) return names;
      const std::optional<Url> next = url.follow(link);
      if (!next)
        fail<RemoteError>("{}: the next page of the listing is not an http or https URL", printable(name_of(prefix)));
      check_listing_ends(prefix, names, pages, next->text() == url.text());
      url = *next;
      page = fetch({name_of(prefix), url, access_}, limits_.max_header_size);
    }
  }

  void add_tree_entries(const Response& page, const std::string& prefix, Names& names) const {
    const std::string where = printable(name_of(prefix)) + ": the hub's listing";
    const Json entries = parse_json(page.body, where, limits_);
    if (entries.kind != Json::Kind::kArray) fail<RemoteError>("{} is not a list; check HF_ENDPOINT", where);
    for (const Json& entry : entries.items) {
      const Json* path = entry.find("path");
      if (path == nullptr) fail<RemoteError>("{} has an entry with no path; check HF_ENDPOINT", where);
      add_name(text_of(entry.find("type")) == "directory" ? path->text + '/' : path->text, prefix, names);
    }
  }

  std::shared_ptr<const Names> list_anew(const std::string& prefix) const override {
    const Files all = files();
    if (all->has_api && !all->is_complete) {
      if (std::optional<Names> names = fetch_tree(prefix)) return std::make_shared<const Names>(std::move(*names));
    }
    if (!all->is_complete) return nullptr;  // A list that may be cut short must not make a file count as absent.
    Names names;
    for (auto path = std::ranges::lower_bound(all->paths, prefix);
         path != all->paths.end() && path->starts_with(prefix); ++path)
      add_name(*path, prefix, names);
    return std::make_shared<const Names>(std::move(names));
  }

  bool lists_for_free() const override {
    const std::lock_guard lock(mutex_);
    return files_ && files_->is_complete;
  }

  // The hub answers 404 for a missing file, and gives every other error an X-Error-Code header. So a refusal without
  // that header may be a mirror's answer for a missing file.
  bool may_hide_absence(const Response& response) const override { return response.header("x-error-code").empty(); }

  std::shared_ptr<const Source> open_anew(const std::string& path, uint64_t first_request) const override {
    if (const Place cached(cache_.path_of(commit(), path)); !commit().empty() && cached.is_file())
      return relabelled(cached.open(), name_of(path), commit());
    if (offline_) fail_as_not_cached(path);
    const std::string revision = pinned_revision();
    const auto file = std::make_shared<Resource>(
        resource(name_of(path), fmt::format("/{}/resolve/{}/{}", address_.prefixed(), revision, escape_path(path))));
    const std::shared_ptr<const Source> source = http_source(file, first_request);
    const std::string answered = file->identity.value().response.header("x-repo-commit");
    pin(answered);
    // Files are opened in parallel, so the branch may have moved between two responses. If this response is not from
    // the pinned commit, the file is opened again at that commit.
    if (!is_commit(revision) && is_commit(answered) && answered != commit()) return open_anew(path, first_request);
    return commit().empty() ? source : relabelled(source, name_of(path), commit());
  }

  const Address address_;
  const Limits limits_;
  const HubCache cache_;
  Url endpoint_;
  std::shared_ptr<Access> access_;
  bool offline_ = false;

  mutable std::mutex mutex_;
  mutable std::string commit_;
  mutable Files files_;
};

}  // namespace

Place locate_on_hub(std::string_view rest, const OpenOptions& options) {
  const Address address(rest);
  const auto hub = std::make_shared<Hub>(address, options.limits);
  hub->consult_cache(options);
  return RemoteStore::place_in(hub, address.path, options);
}

}  // namespace ferry::remote
