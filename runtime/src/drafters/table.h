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

// Each is defined in its drafter's file.
MakeDrafter make_draft_model, make_eagle3, make_medusa, make_assistant, make_dflash;

inline constexpr DraftKind kDraftKinds[] = {
    {"model", make_draft_model, Reach::any_nodes, false},
    {"eagle3", make_eagle3, Reach::one_level, true},
    {"medusa", make_medusa, Reach::all_levels, true},
    {"mtp", make_eagle3, Reach::one_level, true},
    {"assistant", make_assistant, Reach::one_level, true},
    {"dflash", make_dflash, Reach::all_levels, true},
};

// The row for the bundle's draft, or null if it has none. Throws BundleError.
inline const DraftKind* draft_kind(const Manifest& manifest) {
  if (!manifest.draft) return nullptr;
  const std::string found =
      manifest.folder.string() + " has a draft of the kind " + manifest.draft->kind;
  std::string known;
  for (const DraftKind& kind : kDraftKinds) {
    known += (known.empty() ? "" : ", ") + std::string(kind.name);
    if (kind.name != manifest.draft->kind) continue;
    if (kind.reads_features && manifest.draft->features == 0)
      throw BundleError(found + ", and its manifest gives it no \"features\"");
    return &kind;
  }
  throw BundleError(found + ", and this runtime knows " + known + "; upgrade ssdc");
}

}  // namespace ssdc
