// The first and the third stage of a job with --base, which translates an adapter without merging it.
#include "convert/stages.h"

namespace ferry {

Inputs open_adapter_and_base(Archive /*source*/, const FormatRow& /*to*/, bool /*to_folder*/,
                             const SourceOptions& /*options*/) {
  throw UnsupportedError("--base is not built yet");
}

Archive translate_adapter(const Archive& /*adapter*/, const Archive& /*base*/, const Route& /*route*/,
                          const TranslateOptions& /*options*/) {
  throw UnsupportedError("--base is not built yet");
}

}  // namespace ferry
