find_package(GIF 5.1)
if(GIF_FOUND)
  add_module(gif GIF::GIF)
endif()
