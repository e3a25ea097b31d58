// Reads GDAL's .aux.xml, its Persistent Auxiliary Metadata (PAM), which overrides the TIFF and all other sidecars.
#pragma once

#include <memory>

#include "base/fail.h"
#include "formats/tiff/sidecars/sidecars.h"
#include "formats/tiff/storage.h"

namespace ferry::tiff {

class Pam {
 public:
  Pam(const Sidecars& sidecars, Leniency leniency);
  ~Pam();

  bool exists() const { return contents_ != nullptr; }
  // Applies the file's section for `page`, counted from 0, to that page's metadata.
  void apply(size_t page, const Storage& storage, Metadata& metadata) const;

 private:
  struct Contents;

  std::unique_ptr<Contents> contents_;
  Leniency leniency_;
};

}  // namespace ferry::tiff
