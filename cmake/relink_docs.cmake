# Runs at install time. The manual's links into the sources lead to where those are installed, or become plain text.
get_filename_component(installed "${luadir}" ABSOLUTE BASE_DIR "${CMAKE_INSTALL_PREFIX}")
file(GLOB pages "$ENV{DESTDIR}${installed}/grain/docs/*.md")
foreach(page ${pages})
  file(READ "${page}" text)
  string(REPLACE "](../lua/grain/" "](../" text "${text}")
  string(REGEX REPLACE "\\[([^][]*)\\]\\(\\.\\./(bench|bindings|kernels|runtime|scripts|spec)[^)]*\\)" "\\1" text "${text}")
  file(WRITE "${page}" "${text}")
endforeach()
