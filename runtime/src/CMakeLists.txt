# The loop.
target_sources(ssdc_runtime PRIVATE
  decoder.cpp
  drafters/lookup_drafter.cpp
  drafters/model_drafter.cpp
  executor.cpp
  manifest.cpp
  model.cpp
  policies/acceptance.cpp
  policies/adaptive_policy.cpp
  policies/costs.cpp
  policies/experience.cpp
  policies/fixed_policy.cpp
  request.cpp
  runtime.cpp
  sampling.cpp
  session.cpp
  verifier.cpp)
