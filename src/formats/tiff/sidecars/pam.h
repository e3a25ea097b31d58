// GDAL's .aux.xml, its "persistent auxiliary metadata" (PAM). What it gives wins over the TIFF and its other sidecars.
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

  // Whether the TIFF has such a file.
  bool exists() const { return contents_ != nullptr; }
  // Changes the metadata of that page, counted from 0.
  void apply(size_t page, const Storage& storage, Metadata& metadata) const;

 private:
  struct Contents;

  std::unique_ptr<Contents> contents_;
  Leniency leniency_;
};

}  // namespace ferry::tiff
