// The thread that runs every request of the process, on connections that they share.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/sockets.h"
#include "remote/curl.h"
#include "remote/throttle.h"

namespace ferry::remote {

using Clock = std::chrono::steady_clock;

// One or more requests in a row. The virtual methods run on the network's thread.
class Exchange {
 public:
  explicit Exchange(std::string server) : origin(std::move(server)) {}
  virtual ~Exchange() = default;

  // Sets the options of the next request, which has had to wait its turn for `queued`. It may throw.
  virtual void start(CURL* handle, Clock::duration queued) = 0;
  // If so, the request is ended as one that timed out.
  virtual bool is_stalled(Clock::time_point now) const = 0;
  // How long to wait before another request; empty if the exchange is over. It may throw.
  virtual std::optional<Clock::duration> finish(CURL* handle, CURLcode code) = 0;
  // Takes what one of them threw, or null. No other call follows.
  virtual void end(std::exception_ptr error) noexcept = 0;

  const std::string origin;
  bool found_busy = false;             // `finish` sets it if the server turned the request away for its load.
  std::atomic<uint64_t> received = 0;  // Bytes, over all of its requests.
  // A thread waits for it, so it passes the queue.
  std::atomic<bool> urgent = false;
  std::atomic<bool> cancelled = false;
};

// The thread runs only while there are exchanges. A forked child gets a network of its own, and leaves the parent's
// connections alone.
class Network {
 public:
  static Network& get();

  bool is_inherited() const;
  void add(std::shared_ptr<Exchange> exchange);
  // Has it look at `urgent` and `cancelled` now.
  void wake() const { waiter_.wake(); }
  // Returns once `ready`, which is asked whenever an exchange may have moved on. It polls this thread meanwhile.
  void wait(const std::function<bool()>& ready);

 private:
  struct Entry {
    std::shared_ptr<Exchange> exchange;
    Clock::time_point due = {};
    CURL* handle = nullptr;  // While a request is in flight.
    bool admitted = false;   // It keeps its place between requests.
    bool over = false;
  };

  struct Watch {
    CURL* handle;
    int what;  // CURL_POLL_IN and so on.
  };

  Network();
  static int watch(CURL* handle, curl_socket_t socket, int what, void* network, void* unused);
  void run();
  void serve(std::span<const SocketEvents> events);
  // Returns how long there is nothing to do but wait for the sockets.
  Clock::duration step();
  Clock::duration start_those_due(bool urgent);
  void start(Entry& entry);
  void finish(Entry& entry, CURLcode code);
  void release_handle(Entry& entry);

  const Curl& curl_ = Curl::get();
  const int64_t process_;
  CURLM* multi_;
  std::list<Entry> entries_;  // The thread's own.
  std::map<curl_socket_t, Watch> watched_;
  Clock::time_point next_burst_;
  Throttle throttle_;
  SocketWaiter waiter_;

  std::mutex mutex_;  // Guards what follows.
  std::condition_variable moved_;
  std::list<Entry> added_;
  bool running_ = false;
};

}  // namespace ferry::remote
