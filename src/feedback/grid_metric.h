// A strip's matrix D, prepared for rounding the strip one octet at a time. An octet is eight neighbouring columns.
#pragma once

#include "feedback/feedback.h"

namespace ferry {

inline constexpr size_t kOctet = 8;
inline constexpr size_t kStripOctets = kStripColumns / kOctet;

// D is factored as F B F^T, where F is upper triangular with identity blocks on its diagonal, and B is block diagonal.
// Their blocks are 8 x 8. For errors r, the loss r D r^T is then a sum of e B e^T over the octets, where e is the
// octet's part of r F. That is the octet's own error plus the feedback from earlier octets.
struct OctetMetric {
  // Takes D, and scales it so that its largest entry is about 1. Of a D that is not positive definite, only the
  // diagonal counts.
  void set(const float* given);

  // D, once scaled.
  float moments[kStripColumns][kStripColumns];
  // Row j holds column j of F, as far as the octets before j's own.
  float feedback[kStripColumns][kStripColumns];
  // Row j holds row j of its block of B.
  float blocks[kStripColumns][kOctet];
  // The diagonals of B and of D, which are positive.
  float block_diagonal[kStripColumns];
  float diagonal[kStripColumns];
  // How large each column's errors are expected to be: 1 for an ordinary column, and less for an important one.
  float coarseness[kStripColumns];
};

}  // namespace ferry
