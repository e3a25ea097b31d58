#include "process.h"

#define WIN32_LEAN_AND_MEAN
#include <windows.h>
// This header needs the one above.
#include <shellapi.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <memory>
#include <system_error>

namespace ferry::cli {
namespace {

std::atomic<int> pending_signal = 0;
std::atomic<bool> are_interrupts_deferred = false;

// Windows runs this on a thread of its own. It ends the process itself, since Wine's default handler would give
// the status 0.
BOOL WINAPI on_console_event(DWORD event) {
  if (pending_signal.exchange(SIGINT) != 0 || !are_interrupts_deferred) die_by({SIGINT});
  // When the window is closed, the process ends as soon as this returns, or else after a few seconds.
  if (event != CTRL_C_EVENT && event != CTRL_BREAK_EVENT) ::Sleep(INFINITE);
  return TRUE;
}

template <class Unit, class Write>
bool write_all(std::basic_string_view<Unit> text, Write write) {
  constexpr size_t kLargestWrite = 1 << 20;
  for (DWORD count = 0; !text.empty(); text.remove_prefix(count)) {
    if (!write(text.data(), static_cast<DWORD>(std::min(text.size(), kLargestWrite)), &count)) return false;
  }
  return true;
}

// A console takes UTF-16, whatever its code page is. A file or a pipe gets the UTF-8 bytes, with no carriage returns.
bool write_to(DWORD stream, std::string_view text) {
  const HANDLE handle = ::GetStdHandle(stream);
  if (DWORD mode = 0; !::GetConsoleMode(handle, &mode)) {
    return write_all(text, [&](const char* data, DWORD size, DWORD* count) {
      return ::WriteFile(handle, data, size, count, nullptr);
    });
  }
  std::wstring wide(text.size(), L'\0');
  const int length = static_cast<int>(text.size());
  wide.resize(static_cast<size_t>(::MultiByteToWideChar(CP_UTF8, 0, text.data(), length, wide.data(), length)));
  return write_all<wchar_t>(wide, [&](const wchar_t* data, DWORD size, DWORD* count) {
    return ::WriteConsoleW(handle, data, size, count, nullptr);
  });
}

}  // namespace

// `argv` is in the ANSI code page, which cannot spell most names.
std::vector<std::string> program_arguments(int /*argc*/, const char* const* /*argv*/) {
  int count = 0;
  wchar_t** const words = ::CommandLineToArgvW(::GetCommandLineW(), &count);
  if (words == nullptr) throw std::bad_alloc();
  const std::shared_ptr<void> owner(words, ::LocalFree);
  std::vector<std::string> arguments;
  for (int i = 0; i < count; ++i) {
    const int length = ::lstrlenW(words[i]);
    std::string& word = arguments.emplace_back(3 * static_cast<size_t>(length), '\0');
    word.resize(static_cast<size_t>(
        ::WideCharToMultiByte(CP_UTF8, 0, words[i], length, word.data(), 3 * length, nullptr, nullptr)));
  }
  return arguments;
}

void prepare_process() {
  ::SetErrorMode(SEM_FAILCRITICALERRORS);  // A drive with no disk in it then gives an error, and not a dialog box.
  ::SetConsoleCtrlHandler(on_console_event, TRUE);
}

void defer_interrupts() { are_interrupts_deferred = true; }

void throw_if_interrupted() {
  if (pending_signal != 0) throw Interrupted{pending_signal};
}

void die_by(Interrupted /*interrupted*/) { ::ExitProcess(CONTROL_C_EXIT); }

size_t terminal_width() {
  const HANDLE console = ::GetStdHandle(STD_ERROR_HANDLE);
  DWORD mode = 0;
  CONSOLE_SCREEN_BUFFER_INFO screen = {};
  const bool can_redraw = ::GetConsoleMode(console, &mode) &&
                          ::SetConsoleMode(console, mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING) &&
                          ::GetConsoleScreenBufferInfo(console, &screen);
  return can_redraw ? static_cast<size_t>(screen.srWindow.Right - screen.srWindow.Left + 1) : 0;
}

void print_output(std::string_view text) {
  if (write_to(STD_OUTPUT_HANDLE, text)) return;
  const DWORD error = ::GetLastError();
  // The reader of a pipe has gone, which on POSIX also ends the program without a message.
  if (error == ERROR_NO_DATA || error == ERROR_BROKEN_PIPE) ::ExitProcess(1);
  throw std::system_error(static_cast<int>(error), std::system_category(), "cannot write to standard output");
}

void print_message(std::string_view text) { write_to(STD_ERROR_HANDLE, text); }

}  // namespace ferry::cli
