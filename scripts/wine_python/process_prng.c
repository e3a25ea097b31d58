// Wine 8 lacks bcryptprimitives.dll, whose one function here is what Rust's packages, such as safetensors, import.
#include <windows.h>

#include <bcrypt.h>

__declspec(dllexport) BOOL WINAPI ProcessPrng(PBYTE bytes, SIZE_T size) {
  return BCRYPT_SUCCESS(BCryptGenRandom(NULL, bytes, (ULONG)size, BCRYPT_USE_SYSTEM_PREFERRED_RNG));
}
