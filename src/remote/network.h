// The network thread, which runs every request of the process on shared connections.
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

// A series of requests for one purpose, such as a download with its retries. The network thread calls its methods.
class Exchange {
 public:
  explicit Exchange(std::string server) : origin(std::move(server)) {}
  virtual ~Exchange() = default;

  // Sets the options of the next request, which has waited in the queue for `queued`. It may throw.
  virtual void start(CURL* handle, Clock::duration queued) = 0;
  // If this returns true, the request is aborted and `finish` is told that it timed out.
  virtual bool is_stalled(Clock::time_point now) const = 0;
  // Handles a request's outcome. Returns the delay before the next request, or nullopt if there is none. It may throw.
  virtual std::optional<Clock::duration> finish(CURL* handle, CURLcode code) = 0;
  // Is called last, with the exception that `start` or `finish` threw, or with null.
  virtual void end(std::exception_ptr error) noexcept = 0;

  const std::string origin;
  bool found_busy = false;             // `finish` sets this if the server refused the request as overloaded.
  std::atomic<uint64_t> received = 0;  // The bytes received over all of the requests.
  // Set when a thread waits for this exchange, which then skips the queue.
  std::atomic<bool> urgent = false;
  std::atomic<bool> cancelled = false;
};

// The thread runs only while there are exchanges. A forked child gets a Network of its own, and leaves the parent's
// connections alone.
class Network {
 public:
  static Network& get();

  bool is_inherited() const;
  void add(std::shared_ptr<Exchange> exchange);
  // Makes the network thread check the `urgent` and `cancelled` flags now.
  void wake() const { waiter_.wake(); }
  // Blocks until `ready` returns true, testing it after each round of the loop. Calls `poll_this_thread` meanwhile.
  void wait(const std::function<bool()>& ready);

 private:
  struct Entry {
    std::shared_ptr<Exchange> exchange;
    Clock::time_point due = {};
    CURL* handle = nullptr;  // Set while a request is in flight.
    bool admitted = false;   // The exchange has left the queue, and keeps its slot between requests.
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
  // Finishes and starts requests. Returns how long the thread may sleep if no socket becomes ready.
  Clock::duration step();
  Clock::duration start_those_due(bool urgent);
  void start(Entry& entry);
  void finish(Entry& entry, CURLcode code);
  void release_handle(Entry& entry);

  const Curl& curl_ = Curl::get();
  const int64_t process_;
  CURLM* multi_;
  std::list<Entry> entries_;  // Only the network thread uses this list.
  std::map<curl_socket_t, Watch> watched_;
  Clock::time_point next_burst_;
  Throttle throttle_;
  SocketWaiter waiter_;

  std::mutex mutex_;  // Guards the members below.
  std::condition_variable moved_;
  std::list<Entry> added_;
  bool running_ = false;
};

}  // namespace ferry::remote
