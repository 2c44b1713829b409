# A new file in one of these folders joins the build by itself.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS
  api/*.cpp backends/*.cpp bundle/*.cpp decode/*.cpp drafters/*.cpp passes/*.cpp policies/*.cpp
  sampling/*.cpp)
list(FILTER sources EXCLUDE REGEX "/(c_api|c_text|text_api|tensorrt_sdk)[.]cpp$")  # not in a wheel
target_sources(ssdc_runtime PRIVATE ${sources})

add_subdirectory(kernels)
add_subdirectory(text)
