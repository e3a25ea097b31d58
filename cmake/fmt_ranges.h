// Dependencies.cmake puts this before each source when fmt comes from an embedding project, in an unknown version.
#include <fmt/core.h>

#if FMT_VERSION >= 110000
#include <fmt/ranges.h>
#endif
