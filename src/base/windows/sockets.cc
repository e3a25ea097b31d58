#include "base/sockets.h"

#include <winsock2.h>

#include <vector>

#include "base/windows/win32.h"

namespace ferry {

// WSAPoll takes only sockets, so both ends are one datagram socket on the loopback address that is connected to itself.
SocketWaiter::SocketWaiter() {
  win32::keep_module_loaded();  // The thread that waits outlives every call.
  WSADATA library;
  if (const int error = ::WSAStartup(MAKEWORD(2, 2), &library); error != 0)
    fail_system(win32::error_of(static_cast<DWORD>(error)), "start", "Winsock");
  const SOCKET own = ::WSASocketW(AF_INET, SOCK_DGRAM, IPPROTO_UDP, nullptr, 0, WSA_FLAG_NO_HANDLE_INHERIT);
  sockaddr_in address = {};
  address.sin_family = AF_INET;
  address.sin_addr.s_addr = ::htonl(INADDR_LOOPBACK);
  auto* const name = reinterpret_cast<sockaddr*>(&address);
  int size = sizeof address;
  u_long never_blocks = 1;
  if (own == INVALID_SOCKET || ::bind(own, name, size) != 0 || ::getsockname(own, name, &size) != 0 ||
      ::connect(own, name, size) != 0 || ::ioctlsocket(own, static_cast<long>(FIONBIO), &never_blocks) != 0) {
    const std::error_code error = win32::last_error();
    ::closesocket(own);
    ::WSACleanup();
    fail_system(error, "make", "a socket");
  }
  ends_[0] = ends_[1] = static_cast<Socket>(own);
}

SocketWaiter::~SocketWaiter() {
  ::closesocket(static_cast<SOCKET>(ends_[0]));
  ::WSACleanup();
}

void SocketWaiter::wait(std::span<SocketEvents> sockets, std::chrono::milliseconds longest) const {
  std::vector<WSAPOLLFD> polled;
  for (const SocketEvents& wanted : sockets) {
    const int events = (wanted.readable ? POLLRDNORM : 0) | (wanted.writable ? POLLWRNORM : 0);
    polled.push_back({static_cast<SOCKET>(wanted.socket), static_cast<SHORT>(events), 0});
  }
  polled.push_back({static_cast<SOCKET>(ends_[0]), POLLRDNORM, 0});
  ::WSAPoll(polled.data(), static_cast<ULONG>(polled.size()), static_cast<INT>(longest.count()));
  for (size_t i = 0; i < sockets.size(); ++i) {
    sockets[i].readable = (polled[i].revents & ~POLLWRNORM) != 0;
    sockets[i].writable = (polled[i].revents & ~POLLRDNORM) != 0;
  }
  char byte = 0;
  for (bool has_more = polled.back().revents != 0; has_more;) has_more = ::recv(polled.back().fd, &byte, 1, 0) > 0;
}

// If the socket's buffer is full, the byte is lost, but the waiting thread wakes anyway.
void SocketWaiter::wake() const { ::send(static_cast<SOCKET>(ends_[1]), "", 1, 0); }

void ignore_broken_pipes_in_this_thread() {}

}  // namespace ferry
