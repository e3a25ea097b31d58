// An event loop over libcurl's multi interface. In each round, `serve` lets libcurl handle the sockets that are ready,
// and `step` finishes completed or stalled requests and starts waiting ones. The thread then sleeps in poll(). Up to 32
// exchanges are admitted at a time, oldest first. An urgent one, which a reader is waiting for, skips that queue.
#include "remote/network.h"

#include <algorithm>
#include <cstdlib>
#include <thread>

#include "base/system.h"
#include "base/workers.h"

namespace ferry::remote {
namespace {

using namespace std::chrono_literals;

// Requests start a few at a time, since a small server drops the connections that overflow its backlog, and TCP retries
// a dropped connection only after a second.
constexpr int kBurst = 4;
constexpr Clock::duration kBetweenBursts = 2ms;
constexpr Clock::duration kLongestSleep = 100ms;
constexpr uint64_t kLargeRead = 128 << 10;

// The network thread holds this mutex while it is inside libcurl, so that a fork or an exit waits until it has left.
std::mutex& working() {
  static auto* const mutex = new std::mutex;
  return *mutex;
}

std::atomic<bool> exiting = false;

// The wait is limited, since Windows kills the other threads before it runs a DLL's exit handlers.
void stop_network_at_exit() {
  exiting = true;
  const Clock::time_point deadline = Clock::now() + 2s;
  while (!std::unique_lock(working(), std::try_to_lock) && Clock::now() < deadline) std::this_thread::sleep_for(1ms);
}

bool guard_forks_and_exit() {
  Curl::get();  // Loads libcurl first, so that its libraries' exit handlers run after ours.
  working();
  around_fork([] { working().lock(); }, [] { working().unlock(); });
  return std::atexit(stop_network_at_exit) == 0;
}

}  // namespace

// A Network is never freed. Its thread may outlive any owner, and a forked child that closed the inherited connections
// would end them for its parent too.
Network& Network::get() {
  [[maybe_unused]] static const bool guarded = guard_forks_and_exit();
  static std::atomic<Network*> current = nullptr;
  if (Network* network = current; network != nullptr && !network->is_inherited()) return *network;
  const std::lock_guard lock(working());
  if (current == nullptr || current.load()->is_inherited()) current = new Network;
  return *current;
}

Network::Network() : process_(process_id()), multi_(curl_.multi_init()) {
  if (multi_ == nullptr) throw std::bad_alloc();
  curl_.multi_set_option(multi_, CURLMOPT_MAXCONNECTS, 2L * kMostInFlight);
  curl_.multi_set_option(multi_, CURLMOPT_SOCKETFUNCTION, watch);
  curl_.multi_set_option(multi_, CURLMOPT_SOCKETDATA, this);
}

int Network::watch(CURL* handle, curl_socket_t socket, int what, void* network, void* /*unused*/) {
  auto& watched = static_cast<Network*>(network)->watched_;
  if (what == CURL_POLL_REMOVE) {
    watched.erase(socket);
  } else {
    watched[socket] = {handle, what};
  }
  return 0;
}

bool Network::is_inherited() const { return process_ != process_id(); }

void Network::add(std::shared_ptr<Exchange> exchange) {
  const std::lock_guard lock(mutex_);
  if (!running_) std::thread([this] { run(); }).detach();
  running_ = true;
  added_.push_back({std::move(exchange)});
  wake();
}

void Network::wait(const std::function<bool()>& ready) {
  std::unique_lock lock(mutex_);
  while (!moved_.wait_for(lock, 20ms, ready)) {
    lock.unlock();
    poll_this_thread();
    lock.lock();
  }
}

void Network::run() {
  ignore_broken_pipes_in_this_thread();
  std::vector<SocketEvents> events;
  while (true) {
    std::unique_lock work(working());
    if (exiting) return;
    std::unique_lock lock(mutex_);
    entries_.splice(entries_.end(), added_);
    lock.unlock();

    serve(events);
    const Clock::duration idle = step();
    events.clear();
    for (const auto& [socket, watch] : watched_)
      events.push_back(
          {static_cast<Socket>(socket), (watch.what & CURL_POLL_IN) != 0, (watch.what & CURL_POLL_OUT) != 0});

    lock.lock();
    moved_.notify_all();
    running_ = !entries_.empty() || !added_.empty();
    if (!running_) return;
    lock.unlock();
    work.unlock();
    waiter_.wait(events, std::chrono::ceil<std::chrono::milliseconds>(idle));
  }
}

// Reads the oldest transfers first. Once one has delivered kLargeRead bytes, the others wait for the next round, unless
// they are urgent. So if this thread is slower than the network, the bytes that the job needs first are read first,
// while later ones wait in the socket buffers.
void Network::serve(std::span<const SocketEvents> events) {
  int running = 0;
  const auto act = [&](const SocketEvents& event) {
    const int mask = (event.readable ? CURL_CSELECT_IN : 0) | (event.writable ? CURL_CSELECT_OUT : 0);
    curl_.multi_act(multi_, static_cast<curl_socket_t>(event.socket), mask, &running);
  };
  std::map<CURL*, const SocketEvents*> ready;
  for (const SocketEvents& event : events) {
    const auto watch = watched_.find(static_cast<curl_socket_t>(event.socket));
    if (watch == watched_.end() || !(event.readable || event.writable)) continue;
    if (event.writable || !ready.emplace(watch->second.handle, &event).second) act(event);
  }
  bool has_read_much = false;
  for (const Entry& entry : entries_) {
    const auto found = ready.extract(entry.handle);
    if (!found || (has_read_much && !entry.exchange->urgent)) continue;
    const uint64_t before = entry.exchange->received;
    act(*found.mapped());
    has_read_much = has_read_much || entry.exchange->received - before >= kLargeRead;
  }
  for (const auto& [handle, event] : ready) act(*event);
  curl_.multi_act(multi_, CURL_SOCKET_TIMEOUT, 0, &running);
}

Clock::duration Network::step() {
  int count = 0;
  while (const CURLMsg* message = curl_.multi_next_message(multi_, &count)) {
    if (message->msg == CURLMSG_DONE)
      finish(*std::ranges::find(entries_, message->easy_handle, &Entry::handle), message->data.result);
  }
  const Clock::time_point now = Clock::now();
  for (Entry& entry : entries_) {
    if (entry.exchange->cancelled) {
      release_handle(entry);
      entry.over = true;
    } else if (entry.handle != nullptr && entry.exchange->is_stalled(now)) {
      finish(entry, CURLE_OPERATION_TIMEDOUT);
    }
  }
  Clock::duration idle = start_those_due(true);
  idle = std::min(idle, start_those_due(false));
  entries_.remove_if([](const Entry& entry) { return entry.over; });
  long timeout = -1;
  curl_.multi_timeout(multi_, &timeout);
  return timeout < 0 ? idle : std::min<Clock::duration>(idle, std::chrono::milliseconds(timeout));
}

Clock::duration Network::start_those_due(bool urgent) {
  const Clock::time_point now = Clock::now();
  Clock::duration idle = kLongestSleep;
  auto admitted = std::ranges::count_if(entries_, [](const Entry& entry) { return entry.admitted && !entry.over; });
  int burst = now >= next_burst_ ? kBurst : 0;
  for (Entry& entry : entries_) {
    if (entry.over || entry.handle != nullptr || entry.exchange->urgent != urgent) continue;
    if (!throttle_.has_room(entry.exchange->origin)) continue;
    if (!entry.admitted && !urgent) {
      if (admitted >= kMostInFlight) continue;
      if (burst == 0) {
        idle = std::min(idle, next_burst_ - now);
        continue;
      }
      --burst;
      next_burst_ = now + kBetweenBursts;
    }
    if (!std::exchange(entry.admitted, true)) ++admitted;
    idle = std::clamp(entry.due - now, Clock::duration::zero(), idle);
    if (entry.due <= now) start(entry);
  }
  return idle;
}

void Network::start(Entry& entry) {
  try {
    entry.handle = curl_.easy_init();
    if (entry.handle == nullptr) throw std::bad_alloc();
    throttle_.enter(entry.exchange->origin);
    entry.exchange->start(entry.handle, Clock::now() - entry.due);
    if (curl_.multi_add(multi_, entry.handle) != CURLM_OK) throw std::bad_alloc();
  } catch (...) {
    release_handle(entry);
    entry.over = true;
    entry.exchange->end(std::current_exception());
  }
}

void Network::finish(Entry& entry, CURLcode code) {
  std::optional<Clock::duration> delay;
  std::exception_ptr error;
  try {
    delay = entry.exchange->finish(entry.handle, code);
  } catch (...) {
    error = std::current_exception();
  }
  if (std::exchange(entry.exchange->found_busy, false)) {
    throttle_.note_busy(entry.exchange->origin);
  } else if (code == CURLE_OPERATION_TIMEDOUT) {
    throttle_.note_stall(entry.exchange->origin);
  } else if (!delay && !error) {
    throttle_.note_success(entry.exchange->origin);
  }
  release_handle(entry);
  entry.due = Clock::now() + delay.value_or(0s);
  entry.over = !delay;
  if (entry.over) entry.exchange->end(error);
}

void Network::release_handle(Entry& entry) {
  if (entry.handle == nullptr) return;
  throttle_.leave(entry.exchange->origin);
  curl_.multi_remove(multi_, entry.handle);
  curl_.easy_cleanup(std::exchange(entry.handle, nullptr));
}

}  // namespace ferry::remote
