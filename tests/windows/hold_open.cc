// Keeps a file open until standard input ends.
//
// usage: hold_open PATH SHARING
// With "read", other programs may only read the file, as under fopen's "rb" in an engine. With "none", they cannot even
// do that. With "mapped", the file is mapped and its handle is closed, as llama.cpp leaves a model.
#include <windows.h>

#include <cstdio>
#include <string_view>

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const std::string_view sharing = argv[2];
  const DWORD shared = sharing == "none" ? 0 : FILE_SHARE_READ;
  const HANDLE file = ::CreateFileA(argv[1], GENERIC_READ, shared, nullptr, OPEN_EXISTING, 0, nullptr);
  if (file == INVALID_HANDLE_VALUE) return 1;
  if (sharing == "mapped") {
    const HANDLE section = ::CreateFileMappingA(file, nullptr, PAGE_READONLY, 0, 0, nullptr);
    if (::MapViewOfFile(section, FILE_MAP_READ, 0, 0, 0) == nullptr) return 1;
    ::CloseHandle(section);
    ::CloseHandle(file);
  }
  std::puts("open");
  std::fflush(stdout);
  std::getchar();
}
