// What the handles of the C interface hold, and how its functions catch errors.
#pragma once

#include <mutex>

#include "ssdc/c_api.h"
#include "ssdc/ssdc.h"

struct ssdc_error {
  std::int32_t code;
  std::string message;
};

struct ssdc_hardware {
  ssdc::Hardware value;
};

struct ssdc_model {
  ssdc::Model value;
};

struct ssdc_options {
  ssdc::Options value;
};

struct ssdc_session {
  // A C function cannot own its context, so it is not called once its session is freed.
  struct Mask {
    std::mutex mutex;
    ssdc::MaskFunction function;
  };

  ssdc::Session value;
  std::vector<ssdc::Token> latest;
  std::shared_ptr<Mask> mask;
};

namespace ssdc::c {

// Needs no allocation, and is never freed.
inline ssdc_error* out_of_memory() {
  static ssdc_error error{SSDC_ERROR_MEMORY, "out of memory"};
  return &error;
}

inline ssdc_error* current_error() {
  try {
    throw;
  } catch (const std::bad_alloc&) {
    return out_of_memory();
  } catch (const std::invalid_argument& error) {
    return new ssdc_error{SSDC_ERROR_ARGUMENT, error.what()};
  } catch (const ssdc::BundleError& error) {
    return new ssdc_error{SSDC_ERROR_BUNDLE, error.what()};
  } catch (const ssdc::DeviceError& error) {
    return new ssdc_error{SSDC_ERROR_DEVICE, error.what()};
  } catch (const ssdc::NumericError& error) {
    return new ssdc_error{SSDC_ERROR_NUMERIC, error.what()};
  } catch (const std::exception& error) {
    return new ssdc_error{SSDC_ERROR_OTHER, error.what()};
  } catch (...) {
    return new ssdc_error{SSDC_ERROR_OTHER, "an exception of an unknown type"};
  }
}

template <class Action>
ssdc_error* guard(const Action& action) noexcept {
  try {
    action();
    return nullptr;
  } catch (...) {
    try {
      return current_error();
    } catch (const std::bad_alloc&) {
      return out_of_memory();
    }
  }
}

template <class Value>
Value& need(Value* pointer, const char* name) {
  if (!pointer) throw std::invalid_argument(std::string(name) + " is NULL");
  return *pointer;
}

}  // namespace ssdc::c

#define NEED(pointer) ssdc::c::need(pointer, #pointer)
