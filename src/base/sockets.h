#pragma once

#include <chrono>
#include <span>

namespace ferry {

struct SocketEvents {
  int socket;
  bool readable;  // An error counts as both.
  bool writable;
};

// Lets one thread wait for sockets, and any other end that wait.
class SocketWaiter {
 public:
  SocketWaiter();
  ~SocketWaiter();
  SocketWaiter(const SocketWaiter&) = delete;
  SocketWaiter& operator=(const SocketWaiter&) = delete;

  // Waits for any of the events, and clears those that have not come.
  void wait(std::span<SocketEvents> sockets, std::chrono::milliseconds longest) const;
  // Ends the present wait, or else the next.
  void wake() const;

 private:
  int pipe_[2] = {-1, -1};
};

// From now on, a write of this thread's to a closed socket is only an error.
void ignore_broken_pipes_in_this_thread();

}  // namespace ferry
