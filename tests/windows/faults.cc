// When this file is linked into the program, it makes one call of Windows fail, or stops there to be killed.
//
// FAULT_KIND is "read", "write" or "kill", and FAULT_AT is the number of the call, from 0. "write" and "kill" count
// every call that helps to make the output. The name of the chosen call goes to standard error. The test does the
// killing, since Wine can deadlock in a process that terminates itself.
#include <windows.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace {

bool strikes(const char* name) {
  static const std::string_view kind = std::getenv("FAULT_KIND");
  static const int at = std::atoi(std::getenv("FAULT_AT"));
  static std::atomic<int> calls = 0;
  const bool reads = std::string_view(name) == "ReadFile";
  if (reads != (kind == "read")) return false;
  const int call = calls++;
  if (call == at) {
    std::fprintf(stderr, "fault in %s\n", name);
    std::fflush(stderr);
  }
  if (call >= at && kind == "kill") ::Sleep(INFINITE);
  if (call != at) return false;
  ::SetLastError(reads ? ERROR_CRC : ERROR_DISK_FULL);
  return true;
}

template <class First, class... Rest>
BOOL pass_on(const char* name, First first, Rest... rest) {
  const bool is_stream = first == static_cast<const void*>(::GetStdHandle(STD_ERROR_HANDLE));
  if (!is_stream && strikes(name)) return FALSE;
  void* const real = reinterpret_cast<void*>(::GetProcAddress(::GetModuleHandleA("kernel32"), name));
  return reinterpret_cast<BOOL (*)(First, Rest...)>(real)(first, rest...);
}

}  // namespace

// A program calls a DLL's function through a pointer of this name, which the linker takes from here first.
#define INTERCEPT(function) \
  decltype(&::function) __imp_##function = [](auto... all) { return pass_on(#function, all...); }

extern "C" {
INTERCEPT(ReadFile);
INTERCEPT(WriteFile);
INTERCEPT(FlushFileBuffers);
INTERCEPT(SetFileInformationByHandle);  // It sets a file's size, renames it, or marks it for deletion.
INTERCEPT(CreateDirectoryW);
INTERCEPT(CreateHardLinkW);
}
