#include "base/sockets.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <vector>

#include "base/system.h"

namespace ferry {

SocketWaiter::SocketWaiter() {
  int ends[2];
  if (::pipe(ends) != 0) fail_system({errno, std::generic_category()}, "make", "a pipe");
  std::ranges::copy(ends, ends_);
  for (const int end : ends) {
    ::fcntl(end, F_SETFL, O_NONBLOCK);
    ::fcntl(end, F_SETFD, FD_CLOEXEC);
  }
}

SocketWaiter::~SocketWaiter() {
  for (const Socket end : ends_) ::close(static_cast<int>(end));
}

void SocketWaiter::wait(std::span<SocketEvents> sockets, std::chrono::milliseconds longest) const {
  std::vector<pollfd> polled;
  for (const SocketEvents& wanted : sockets)
    polled.push_back({static_cast<int>(wanted.socket),
                      static_cast<short>((wanted.readable ? POLLIN : 0) | (wanted.writable ? POLLOUT : 0)), 0});
  polled.push_back({static_cast<int>(ends_[0]), POLLIN, 0});
  ::poll(polled.data(), static_cast<nfds_t>(polled.size()), static_cast<int>(longest.count()));
  for (size_t i = 0; i < sockets.size(); ++i) {
    sockets[i].readable = (polled[i].revents & ~POLLOUT) != 0;
    sockets[i].writable = (polled[i].revents & ~POLLIN) != 0;
  }
  char bytes[256];
  if (polled.back().revents != 0) [[maybe_unused]]
    const ssize_t count = ::read(static_cast<int>(ends_[0]), bytes, sizeof bytes);
}

// If the pipe is full, the write fails, but the waiting thread wakes anyway.
void SocketWaiter::wake() const { [[maybe_unused]] const ssize_t count = ::write(static_cast<int>(ends_[1]), "", 1); }

void ignore_broken_pipes_in_this_thread() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGPIPE);
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

}  // namespace ferry
