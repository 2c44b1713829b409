// The kinds of draft that a bundle may hold.
#pragma once

#include "drafters/drafter.h"

namespace ssdc {

struct DraftKind {
  const char* name;  // the manifest's `kind`
  MakeDrafter* make;
  Reach reach;
  bool reads_features;  // the target's, which its decoder then keeps in a `FeatureTable`
};

// The row for the bundle's draft, or null if it has none. Throws BundleError.
const DraftKind* draft_kind(const Manifest& manifest);

}  // namespace ssdc
