# The interface's LuaCATS definitions, for editors.
install(DIRECTORY definitions DESTINATION ${LUADIR}/grain)
