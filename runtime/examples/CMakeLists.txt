add_executable(ssdc-generate generate.cpp)
target_link_libraries(ssdc-generate PRIVATE ssdc::runtime)
ssdc_warnings(ssdc-generate)
