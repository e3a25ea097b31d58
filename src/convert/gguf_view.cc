#include "tensorferry/detail/gguf_view.h"

#include "base/fail.h"
#include "convert/stages.h"
#include "tokenizers/tokenizer.h"

namespace ferry {

Archive gguf_view(const Archive& folder) {
  ConvertOptions options;
  options.to = "gguf";
  options.allow_inexact = true;
  options.metadata.push_back({std::string(tokenizers::kModelKey), std::string(tokenizers::kNoVocabulary[0])});
  const Job job = check_job(options, "");
  const Inputs inputs = open_inputs(folder, job.format, false, job.source);
  if (inputs.route.translation != Translation::kFromFolder)
    fail<UnsupportedError>("the source is not a language model's folder, with a config.json beside its weights");
  if (inputs.route.merges_adapter)
    fail<UnsupportedError>("the folder holds an adapter; merge it first, with `tensorferry convert FOLDER merged/`");
  return translate(transform(inputs.source, inputs.route, job.transform, true), inputs, job.translate).model.archive;
}

}  // namespace ferry
