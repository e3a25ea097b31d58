#pragma once

#include <algorithm>
#include <map>
#include <string>

namespace ferry::remote {

inline constexpr int kMostInFlight = 32;

// Learns how many requests each server takes at once. One that turns a request away is held to those that it still has,
// and is then offered one more from time to time.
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

  // These three are for a request that has not left yet. A refusal of the only one says nothing of a limit.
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

  // In a queue, each would wait for the timeouts of the others as well as its own.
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
