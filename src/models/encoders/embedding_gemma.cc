#include "models/family.h"

namespace ferry::models::embedding_gemma {

std::vector<Family> families() { return {}; }

}  // namespace ferry::models::embedding_gemma
