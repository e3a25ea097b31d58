#pragma once

#include <algorithm>
#include <map>
#include <string>

namespace ferry::remote {

inline constexpr int kMostInFlight = 32;

// Adapts the number of concurrent requests to each server. When a server answers 429 or 503, its limit drops to the
// number of its other requests in flight. The limit then rises by one after every eight successes.
class Throttle {
 public:
  bool has_room(const std::string& origin) const {
    const auto found = servers_.find(origin);
    return found == servers_.end() || found->second.is_unlimited() || found->second.in_flight < found->second.most;
  }

  void enter(const std::string& origin) { ++servers_[origin].in_flight; }
  void leave(const std::string& origin) {
    if (Server& server = servers_[origin]; --server.in_flight == 0 && server.is_unlimited()) servers_.erase(origin);
  }

  // Call the three note_ methods before `leave`. If the only request in flight is refused, no limit is inferred.
  void note_busy(const std::string& origin) {
    Server& server = servers_[origin];
    if (server.in_flight > 1) server.most = std::min(server.most, server.in_flight - 1);
    server.successes = 0;
  }

  void note_success(const std::string& origin) {
    constexpr int kSuccessesPerStep = 8;
    Server& server = servers_[origin];
    if (server.is_unlimited() || ++server.successes < kSuccessesPerStep) return;
    ++server.most;
    server.successes = 0;
  }

  // A stalled request removes the server's limit. Otherwise each queued request would wait for the timeouts of those
  // ahead of it, as well as for its own.
  void note_stall(const std::string& origin) { servers_[origin].most = kMostInFlight; }

 private:
  struct Server {
    bool is_unlimited() const { return most >= kMostInFlight; }

    int in_flight = 0;
    int most = kMostInFlight;
    int successes = 0;
  };

  std::map<std::string, Server> servers_;
};

}  // namespace ferry::remote
