#include "tensorferry/convert.h"

#include "convert/conversion.h"

namespace ferry {

Report convert(const Archive& source, const std::string& destination, const ConvertOptions& options) {
  check_output_path(destination);
  const PollScope scope(options.poll);
  Conversion conversion(source, destination, options);
  conversion.check_destination();
  options.dry_run ? conversion.rehearse() : conversion.write_files();
  return conversion.report();
}

Report convert(const std::string& source, const std::string& destination, const ConvertOptions& options) {
  check_output_path(destination);  // A wrong call is reported ahead of a bad file.
  checked_format(options, destination);
  const bool reads_all = options.include.empty() && options.exclude.empty() && !options.dry_run;
  const OpenOptions opening{.limits = options.limits,
                            .on_warning = options.on_warning,
                            .poll = options.poll,
                            .parts = options.parts,
                            .quantization_config = options.quantization_config,
                            .reads_all = reads_all,
                            .allow_inexact = options.allow_inexact,
                            .verify = options.verify};
  return convert(open(source, opening), destination, options);
}

Report convert(const Archive& source, Sink& destination, const ConvertOptions& options) {
  if (options.max_shard_size != 0 || options.keep_split)
    throw std::invalid_argument("a Sink takes one file, so it cannot have shards");
  const PollScope scope(options.poll);
  const std::string no_path;
  Conversion conversion(source, no_path, options);
  options.dry_run ? conversion.rehearse() : conversion.write(0, destination);
  return conversion.report();
}

}  // namespace ferry
