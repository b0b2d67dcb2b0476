# From 4.5, each open file has its own handlers of errors, so the host's are left alone.
find_package(TIFF 4.5)
if(TIFF_FOUND)
  add_module(tiff TIFF::TIFF m)
endif()
