add_module(json ${JANSSON_LIBRARY} m)
target_include_directories(grain_json SYSTEM PRIVATE ${JANSSON_INCLUDE})
