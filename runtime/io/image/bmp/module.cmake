# stb_image is a header, of which only the part for BMP is compiled.
find_path(STB_INCLUDE stb_image.h PATH_SUFFIXES stb)
if(STB_INCLUDE)
  add_module(bmp)
  target_include_directories(grain_bmp SYSTEM PRIVATE ${STB_INCLUDE})
endif()
