#include <algorithm>
#include <bit>
#include <vector>

#include "base/arithmetic.h"
#include "base/text.h"
#include "base/windows/win32.h"

namespace ferry {
namespace {

using namespace win32;

SYSTEM_INFO system_info() {
  SYSTEM_INFO info;
  ::GetSystemInfo(&info);
  return info;
}

using KeptObjects = std::vector<std::shared_ptr<void>>;

// Returns a slot of fiber-local storage, whose list Windows deletes when a thread ends. The slot is never freed, since
// that would delete the lists of threads that still run.
DWORD make_slot() {
  keep_module_loaded();
  return ::FlsAlloc([](void* list) { delete static_cast<KeptObjects*>(list); });
}

}  // namespace

size_t page_size() { return system_info().dwPageSize; }

size_t mapping_alignment() { return system_info().dwAllocationGranularity; }

void prefault(std::span<std::byte> /*memory*/) {}

// A part of a region gives its memory back at once, and the last part releases the addresses.
Pages::~Pages() {
  if (!bytes_.empty() && region_.use_count() > 1) ::VirtualFree(bytes_.data(), bytes_.size(), MEM_DECOMMIT);
}

// Large pages take a privilege that users do not have.
Pages Pages::allocate(uint64_t size, uint64_t alignment) {
  void* const start = ::VirtualAlloc(nullptr, saturating_add(size, alignment), MEM_RESERVE, PAGE_NOACCESS);
  if (start == nullptr) throw std::bad_alloc();
  std::shared_ptr<void> region(start, [](void* all) { ::VirtualFree(all, 0, MEM_RELEASE); });
  std::byte* const data = static_cast<std::byte*>(start) + padding_for(reinterpret_cast<uintptr_t>(start), alignment);
  if (size != 0 && ::VirtualAlloc(data, size, MEM_COMMIT, PAGE_READWRITE) == nullptr) throw std::bad_alloc();
  return {{data, round_up(size, page_size())}, std::move(region)};
}

const char* cuda_driver_name() { return "nvcuda.dll"; }

const char* nvtiff_name() { return "nvtiff64_0.dll"; }

// The working folder is not searched, since it may be a download.
SharedLibrary::SharedLibrary(const char* name)
    : handle_(::LoadLibraryExW(to_wide(name).c_str(), nullptr, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS)) {
  if (handle_ != nullptr) return;
  const std::error_code error = last_error();
  failure_ = printable(name + (": " + error.message()));
}

void* SharedLibrary::find(const char* symbol) const {
  return handle_ == nullptr ? nullptr
                            : reinterpret_cast<void*>(::GetProcAddress(static_cast<HMODULE>(handle_), symbol));
}

std::string environment_variable(const char* name) {
  const std::wstring wide = to_wide(name);
  return from_wide(
      read_text([&](wchar_t* text, DWORD size) { return ::GetEnvironmentVariableW(wide.c_str(), text, size); }));
}

// An affinity mask covers one group of at most 64 processors, so it counts only if it leaves some of those out.
unsigned usable_processors() {
  DWORD_PTR allowed = 0;
  DWORD_PTR all = 0;
  if (::GetProcessAffinityMask(::GetCurrentProcess(), &allowed, &all) && allowed != 0 && allowed != all)
    return static_cast<unsigned>(std::popcount(allowed));
  return std::max<unsigned>(::GetActiveProcessorCount(ALL_PROCESSOR_GROUPS), 1);
}

int64_t process_id() { return ::GetCurrentProcessId(); }

void around_fork(void (* /*before*/)(), void (* /*after*/)()) {}

void keep_until_thread_ends(std::shared_ptr<void> object) {
  static const DWORD slot = make_slot();
  if (::FlsGetValue(slot) == nullptr && !::FlsSetValue(slot, new KeptObjects)) throw std::bad_alloc();
  static_cast<KeptObjects*>(::FlsGetValue(slot))->push_back(std::move(object));
}

}  // namespace ferry
