// Libraries that are opened at run time, so that a program starts without those it does not use.
#pragma once

#include <dlfcn.h>

#include "ssdc/ssdc.h"

namespace ssdc {

// Gives the address of a symbol. Throws DeviceError.
using Library = std::function<void*(const char* symbol)>;

// By a path, or by a name for the system to look for. It is never closed. Throws DeviceError.
inline Library open_library(const std::string& name) {
  void* handle = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!handle) throw DeviceError(dlerror());
  return [name, handle](const char* symbol) {
    if (void* address = dlsym(handle, symbol)) return address;
    throw DeviceError(name + " is too old, or the wrong library: it lacks " + symbol);
  };
}

}  // namespace ssdc
