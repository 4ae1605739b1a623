cmake_minimum_required(VERSION 3.25)
project(app LANGUAGES C)

# With -DKGEN_GIT_URL=..., kgen is fetched and built along with the program.
if(KGEN_GIT_URL)
  include(FetchContent)
  FetchContent_Declare(kgen GIT_REPOSITORY "${KGEN_GIT_URL}" GIT_TAG main)
  FetchContent_MakeAvailable(kgen)
else()
  find_package(kgen REQUIRED)
endif()

kgen_add_kernels(ops SOURCES ops.kg DEFINES D=256)
add_executable(app main.c)
target_link_libraries(app PRIVATE ops)
