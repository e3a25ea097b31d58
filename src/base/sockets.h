#pragma once

#include <chrono>
#include <cstdint>
#include <span>

namespace ferry {

// A file descriptor, or on Windows a SOCKET.
using Socket = intptr_t;

struct SocketEvents {
  Socket socket;
  bool readable;  // An error on the socket sets both flags.
  bool writable;
};

// Lets one thread wait for sockets, and lets any other thread interrupt that wait.
class SocketWaiter {
 public:
  SocketWaiter();
  ~SocketWaiter();
  SocketWaiter(const SocketWaiter&) = delete;
  SocketWaiter& operator=(const SocketWaiter&) = delete;

  // Waits until any of the requested events occurs, and then clears the flags of those that did not.
  void wait(std::span<SocketEvents> sockets, std::chrono::milliseconds longest) const;
  // Interrupts the current wait, or the next one if no thread is waiting.
  void wake() const;

 private:
  // A byte that is written to the second end wakes the thread that polls the first.
  Socket ends_[2] = {-1, -1};
};

// Blocks SIGPIPE for the calling thread, so that a write to a closed socket only returns an error.
void ignore_broken_pipes_in_this_thread();

}  // namespace ferry
