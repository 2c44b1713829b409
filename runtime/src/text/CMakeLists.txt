# Text is a batch of its own, so a program that takes only ids links none of it.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
if(NOT building_wheel)
  list(APPEND sources ../api/c_text.cpp ../api/text_api.cpp)
endif()
add_library(ssdc_text OBJECT ${sources})
target_compile_features(ssdc_text PRIVATE cxx_std_17)
target_include_directories(ssdc_text PRIVATE
  .. ${PROJECT_SOURCE_DIR}/include ${PROJECT_BINARY_DIR}/generated)
set_target_properties(ssdc_text PROPERTIES POSITION_INDEPENDENT_CODE ON UNITY_BUILD ON
  UNITY_BUILD_BATCH_SIZE 0 VISIBILITY_INLINES_HIDDEN ON)
target_compile_options(ssdc_text PRIVATE $<$<CONFIG:Release>:-Os>)
ssdc_warnings(ssdc_text)
target_sources(ssdc_runtime PRIVATE $<TARGET_OBJECTS:ssdc_text>)
