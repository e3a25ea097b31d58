// Tests the parsing of URLs, and read-ahead on a source that only pretends to be remote.
#include <algorithm>
#include <mutex>

#include "io/read_ahead.h"
#include "remote/aws_signature.h"
#include "remote/url.h"
#include "support.h"

namespace ferry::test {
namespace {

using remote::Url;

constexpr uint64_t kMiB = 1 << 20;

// A source that counts the reads that no prefetch announced.
class FarSource final : public Source {
 public:
  explicit FarSource(Bytes bytes) : bytes_(std::move(bytes)) {}

  std::string name() const override { return "far"; }
  uint64_t size() const override { return bytes_.size(); }
  bool is_remote() const override { return true; }

  std::shared_ptr<void> prefetch(uint64_t offset, uint64_t size, const std::function<void()>& on_read) const override {
    const std::lock_guard lock(mutex_);
    announced.push_back({offset, size});
    callbacks_.push_back(on_read);
    return nullptr;
  }

  void read(uint64_t offset, std::span<std::byte> out) const override {
    std::copy_n(bytes_.data() + offset, out.size(), out.data());
    for (const uint64_t end = offset + out.size(); offset < end;) {
      std::unique_lock lock(mutex_);
      const auto holds = [&](ByteRange range) { return range.offset <= offset && offset < range.end(); };
      const auto found = std::ranges::find_if(announced, holds);
      if (found == announced.end()) return void(++surprises);
      offset = found->end();
      const auto on_read = std::exchange(callbacks_[static_cast<size_t>(found - announced.begin())], nullptr);
      lock.unlock();
      if (on_read) on_read();
    }
  }

  void forget() {
    announced.clear();
    callbacks_.clear();
    surprises = 0;
  }

  mutable std::vector<ByteRange> announced;
  mutable int surprises = 0;

 private:
  Bytes bytes_;
  mutable std::mutex mutex_;
  mutable std::vector<std::function<void()>> callbacks_;
};

TEST(ReadList, CoversEveryRangeWithFewAndBoundedRequests) {
  const auto source = std::make_shared<FarSource>(Bytes(40 * kMiB));
  std::mt19937_64 random(1);
  for (int round = 0; round < 200; ++round) {
    ReadList reads;
    std::vector<ByteRange> ranges(random() % 50);
    for (ByteRange& range : ranges) {
      range.offset = random() % source->size();
      range.size = std::min(uint64_t{1} << random() % 25, source->size() - range.offset);
      reads.add(source, range.offset, range.size);
    }
    std::vector<ReadList::Entry> requests = reads.requests();
    std::ranges::sort(requests, {}, [](const ReadList::Entry& entry) { return entry.range.offset; });
    for (const ByteRange& range : ranges) {
      uint64_t covered = range.offset;
      for (const auto& [from, request] : requests) {
        ASSERT_LE(request.size, 8 * kMiB);
        if (request.offset <= covered) covered = std::max(covered, request.end());
      }
      ASSERT_GE(covered, range.end());
    }
  }
  ReadList shuffled;
  for (const uint64_t tile : {3U, 0U, 2U, 1U}) shuffled.add(source, tile * (kMiB + 8), kMiB);
  EXPECT_EQ(shuffled.requests().size(), 1U);
}

TEST(ReadAhead, MovesOnOnlyAsItsRangesAreRead) {
  const auto source = std::make_shared<FarSource>(Bytes(128 * kMiB));
  ReadList reads;
  reads.add(source, 0, UINT64_MAX);
  const ReadAhead ahead(reads);
  EXPECT_EQ(source->announced.back().end(), 96 * kMiB);
  std::byte first[1];
  source->read(0, first);
  EXPECT_EQ(source->announced.back().end(), 104 * kMiB);
}

TEST(ReadAhead, IsToldOfAllThatAJobReads) {
  Archive archive;
  archive.tensors.add({"w.weight", DType::kF32, {512, 512}, memory_source(Bytes(kMiB))});
  for (const auto& [to, quantize] : {std::pair("npz", ""), {"gguf", "Q4_K"}, {"safetensors", "nf4"}, {"tif", ""}}) {
    const auto source = std::make_shared<FarSource>(write_to_memory(archive, {.quantize = quantize, .to = to}));
    const Tensor tensor = *open(source).tensors.begin();
    for (const bool whole : {true, false}) {
      std::vector<Range> ranges;
      for (const uint64_t size : tensor.shape()) ranges.push_back({size / 2, size - size / 2});
      source->forget();
      read(whole ? tensor : tensor.slice(ranges), DType::kF32);
      EXPECT_EQ(source->surprises, 0) << to;
    }
  }
}

// Two examples from "Signature Calculations for the Authorization Header" in AWS's reference for S3.
TEST(AwsSigner, GivesThePublishedSignatures) {
  const remote::AwsSigner signer{
      .key_id = "AKIAIOSFODNN7EXAMPLE", .secret = "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY", .region = "us-east-1"};
  const std::pair<std::string, std::string> examples[] = {
      {"?lifecycle", "fea454ca298b7da1c68078a5d1bdbfbbe0d65c699e0f91ac7a200a0136783543"},
      {"?prefix=J&max-keys=2", "34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7"}};
  for (const auto& [query, signature] : examples) {
    const Url url = Url::parse("https://examplebucket.s3.amazonaws.com/" + query).value_or(Url());
    EXPECT_EQ(signer.headers_for(url, 1'369'353'600).back(),
              "Authorization: AWS4-HMAC-SHA256 Credential=AKIAIOSFODNN7EXAMPLE/20130524/us-east-1/s3/aws4_request, "
              "SignedHeaders=host;x-amz-content-sha256;x-amz-date, Signature=" +
                  signature);
  }
}

TEST(Url, HasOneOriginHoweverItIsWritten) {
  for (const char* same : {"https://example.org", "HTTPS://Example.ORG:443/a", "https://a@b@example.org:/?@x"})
    EXPECT_EQ(Url::parse(same).value_or(Url()).origin(), "https://example.org") << same;
  EXPECT_EQ(Url::parse("http://[::1]:80/a b\r\n?c=%2f#d").value_or(Url()).text(), "http://[::1]/a%20b%0D%0A?c=%2f");
  for (const char* wrong :
       {"ftp://a", "http://", "http://a\\b/", "http://a%2eb", "http://a:65536", "http://[::1", "http://a b"})
    EXPECT_FALSE(Url::parse(wrong)) << wrong;
}

TEST(Url, FollowsALocation) {
  const Url from = Url::parse("https://me:pw@a.org/x/y?q").value_or(Url());
  const std::pair<const char*, const char*> cases[] = {
      {"z", "https://a.org/x/z"},        {"/z?r", "https://a.org/z?r"},
      {"?r", "https://a.org/x/y?r"},     {"//b.org/z", "https://b.org/z"},
      {"http://a.org", "http://a.org/"}, {"/go?to=http://b.org", "https://a.org/go?to=http://b.org"}};
  for (const auto& [location, expected] : cases) EXPECT_EQ(from.follow(location).value_or(Url()).text(), expected);
}

TEST(Url, EscapesAnyBytesAndBack) {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    const Bytes bytes = random_bytes(seed, seed);
    const std::string text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    EXPECT_EQ(remote::unescape(remote::escape_path(text)), text);
  }
  EXPECT_EQ(remote::escape("a/b c~%"), "a%2Fb%20c~%25");
  EXPECT_EQ(remote::unescape("%4%zz%"), "%4%zz%");
}

}  // namespace
}  // namespace ferry::test
