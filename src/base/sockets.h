// The system calls that the network thread needs.
#pragma once

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <csignal>
#include <vector>

#include "base/system.h"

namespace ferry {

// Lets one thread wait for sockets, and lets any other thread interrupt that wait.
class SocketWaiter {
 public:
  SocketWaiter() {
    if (::pipe(pipe_) != 0) fail_system({errno, std::generic_category()}, "make", "a pipe");
    for (const int end : pipe_) {
      ::fcntl(end, F_SETFL, O_NONBLOCK);
      ::fcntl(end, F_SETFD, FD_CLOEXEC);
    }
  }

  ~SocketWaiter() {
    for (const int end : pipe_) ::close(end);
  }
  SocketWaiter(const SocketWaiter&) = delete;
  SocketWaiter& operator=(const SocketWaiter&) = delete;

  // Waits until any of the requested events occurs, and sets each socket's `revents`.
  void wait(std::vector<pollfd>& sockets, std::chrono::milliseconds longest) const {
    sockets.push_back({pipe_[0], POLLIN, 0});
    ::poll(sockets.data(), static_cast<nfds_t>(sockets.size()), static_cast<int>(longest.count()));
    char bytes[256];
    [[maybe_unused]] const ssize_t count = sockets.back().revents == 0 ? 0 : ::read(pipe_[0], bytes, sizeof bytes);
    sockets.pop_back();
  }

  // Interrupts the current wait, or the next one. If the pipe is full, the write fails, but the thread wakes anyway.
  void wake() const { [[maybe_unused]] const ssize_t count = ::write(pipe_[1], "", 1); }

 private:
  int pipe_[2] = {-1, -1};
};

// Blocks SIGPIPE for the calling thread, so that a write to a closed socket only returns an error.
inline void ignore_broken_pipes_in_this_thread() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGPIPE);
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

}  // namespace ferry
