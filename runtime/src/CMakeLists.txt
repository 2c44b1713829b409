# The loop.
target_sources(ssdc_runtime PRIVATE
  decoder.cpp
  drafters/model_drafter.cpp
  executor.cpp
  manifest.cpp
  model.cpp
  policies/fixed_policy.cpp
  request.cpp
  sampling.cpp
  session.cpp
  verifier.cpp)
