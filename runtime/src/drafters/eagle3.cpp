// Drafting with an EAGLE-3 head, or an MTP head, which differs only in its graph.
#include "drafters/draft_model.h"
#include "drafters/head_decoder.h"

namespace ssdc {

std::unique_ptr<LearnedDrafter> make_eagle3(Executor& executor, const Manifest& manifest) {
  return std::make_unique<DraftModel>(executor, manifest,
                                      std::make_unique<HeadDecoder>(executor, manifest));
}

}  // namespace ssdc
