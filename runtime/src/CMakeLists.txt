# The loop.
target_sources(ssdc_runtime PRIVATE
  cache.cpp
  decoder.cpp
  device_name.cpp
  drafters/branching.cpp
  drafters/draft_model.cpp
  drafters/lookup_drafter.cpp
  drafters/medusa_drafter.cpp
  drafters/model_drafter.cpp
  drafters/proposer.cpp
  executor.cpp
  loop.cpp
  manifest.cpp
  model.cpp
  policies/acceptance.cpp
  policies/adaptive_policy.cpp
  policies/costs.cpp
  policies/experience.cpp
  policies/fixed_policy.cpp
  request.cpp
  sampling.cpp
  scheduler.cpp
  session.cpp
  ssd/fan_out.cpp
  ssd/lookahead.cpp
  ssd/ssd_drafter.cpp
  verifier.cpp)

add_subdirectory(kernels)
