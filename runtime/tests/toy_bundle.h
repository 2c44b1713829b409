// The bundle under test: an fp32 target with no end token, a draft, a fixed tree and two slots.
#pragma once

#include <doctest/doctest.h>

#include <cstdlib>

#include "ssdc/ssdc.h"

inline std::filesystem::path toy_bundle() {
  const char* path = std::getenv("SSDC_TEST_BUNDLE");
  REQUIRE_MESSAGE(path, "set SSDC_TEST_BUNDLE, or run these tests through pytest");
  return path;
}

inline std::vector<ssdc::Token> finish(ssdc::Session& session) {
  std::vector<ssdc::Token> tokens;
  while (!session.finished())
    for (const ssdc::Token token : session.step()) tokens.push_back(token);
  return tokens;
}

// The message of the Error that `action` throws, or "" if it throws nothing.
template <class Error, class Action>
doctest::String message_of(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}
