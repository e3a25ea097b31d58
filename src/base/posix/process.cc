#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <vector>

#include "base/arithmetic.h"
#include "base/system.h"
#include "tensorferry/text.h"

namespace ferry {

size_t page_size() { return static_cast<size_t>(::sysconf(_SC_PAGESIZE)); }

size_t mapping_alignment() { return page_size(); }

Pages::~Pages() {
  if (!bytes_.empty()) ::munmap(bytes_.data(), bytes_.size());
}

Pages Pages::allocate(uint64_t size, uint64_t alignment) {
  const uint64_t padded = saturating_add(size, alignment);
  void* address = ::mmap(nullptr, padded, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (address == MAP_FAILED) throw std::bad_alloc();
  Pages all({static_cast<std::byte*>(address), padded}, nullptr);
  all.take_front(padding_for(reinterpret_cast<uintptr_t>(address), alignment));
  all.prefer_huge_pages(size);
  return all.take_front(round_up(size, page_size()));
}

const char* cuda_driver_name() { return "libcuda.so.1"; }

const char* nvtiff_name() { return "libnvtiff.so.0"; }

SharedLibrary::SharedLibrary(const char* name) : handle_(::dlopen(name, RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ != nullptr) return;
  const char* reason = ::dlerror();
  failure_ = printable(reason != nullptr ? reason : name);
}

void* SharedLibrary::find(const char* symbol) const { return handle_ == nullptr ? nullptr : ::dlsym(handle_, symbol); }

std::string environment_variable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): the library never sets one.
  return value == nullptr ? "" : value;
}

int64_t process_id() { return ::getpid(); }

void around_fork(void (*before)(), void (*after)()) {
  if (::pthread_atfork(before, after, after) != 0) throw std::bad_alloc();
}

void keep_until_thread_ends(std::shared_ptr<void> object) {
  thread_local std::vector<std::shared_ptr<void>> kept;
  kept.push_back(std::move(object));
}

}  // namespace ferry
