// The store for plain web servers, which cannot list folders.
#include "base/fail.h"
#include "io/sources.h"
#include "remote/http_source.h"
#include "remote/locate.h"
#include "remote/remote_store.h"
#include "tensorferry/detail/frontend.h"

namespace ferry::remote {
namespace {

bool is_on_hub(const Url& url) { return url.host == "huggingface.co" || url.host == "hf.co"; }

Access::Advice advice_for(const Url& url) {
  return [has_user = !url.user_and_password.empty(), has_query = !url.query.empty(),
          is_hub = is_on_hub(url)](const Response& response) -> std::string {
    if (response.status == 404 || response.status == 410)
      return "there is no such file, so check the URL; that of a model's folder ends in a slash";
    if (response.status == 407) return "give the proxy's user and password in http_proxy or https_proxy";
    if (response.status != 401 && response.status != 403) return "check the URL";
    if (is_hub) return "a gated or private model needs a token, which is sent for hf://org/repo/file";
    if (has_user) return "check the user and the password, and that they give access to this file";
    if (has_query) return "if the URL is signed, it may have expired, and it opens no file but its own";
    return "it needs credentials: use a signed URL, https://user:password@host/..., or s3:// or hf:// with a key or a "
           "token. If it is a model's folder, end it in a slash";
  };
}

Credentials credentials_in(const Url& url) {
  const std::string& both = url.user_and_password;
  const size_t colon = std::min(both.find(':'), both.size());
  return {.origin = url.origin(),
          .user = unescape(both.substr(0, colon)),
          .password = unescape(both.substr(std::min(colon + 1, both.size())))};
}

// Returns whether a response is an HTML page. Some servers answer any unknown path with their front page.
bool is_web_page(const Resource& file, const Source& source) {
  if (!lower_case(file.identity.value().response.header("content-type")).starts_with("text/html")) return false;
  const std::string start = lower_case(trimmed(read_string(source, 0, std::min<uint64_t>(source.size(), 256))));
  return start.starts_with("<!doctype html") || start.starts_with("<html");
}

// The store's root is the URL's folder. Other files in it are requested with the URL's query, which may be a token.
class WebStore final : public RemoteStore {
 public:
  WebStore(Url url, const OpenOptions& options)
      : url_(std::move(url)),
        folder_(url_.path.substr(0, url_.path.rfind('/') + 1)),
        access_(std::make_shared<Access>(credentials_in(url_), advice_for(url_))),
        unversioned_(options.verify ? Unversioned::kInOneAnswer : Unversioned::kInRanges) {
    access_->waits_out_rate_limits = is_on_hub(url_);
  }

  std::string given_path() const { return unescape(url_.path.substr(folder_.size())); }
  std::string name_of(const std::string& path) const override { return url_.origin() + url_of(path).path; }

 private:
  Url url_of(const std::string& path) const {
    Url url = url_;
    if (path != given_path()) url.path = folder_ + escape_path(path);
    return url;
  }

  std::shared_ptr<const Source> open_anew(const std::string& path, uint64_t first_request) const override {
    const auto file = std::make_shared<Resource>(Resource{name_of(path), url_of(path), access_});
    std::shared_ptr<const Source> source = http_source(file, first_request, unversioned_);
    if (path != given_path() && is_web_page(*file, *source))
      throw RemoteError(fmt::format("{}: the server has no such file, and sends a web page", printable(file->name)),
                        404);
    return source;
  }

  Url url_;
  std::string folder_;
  std::shared_ptr<Access> access_;
  Unversioned unversioned_;
};

}  // namespace

Place locate_on_web(std::string_view url, const OpenOptions& options) {
  std::optional<Url> parsed = Url::parse(trimmed(url));
  if (!parsed) fail<std::invalid_argument>("{} is not a URL: check its host and port", quote(without_secrets(url)));
  const auto store = std::make_shared<WebStore>(std::move(*parsed), options);
  return RemoteStore::place_in(store, store->given_path(), options);
}

}  // namespace ferry::remote
