-- The terminal and its line editor, on Lua values.

local C = require "grain.ffi.library"
local ffi = require "ffi"

local terminal = {}

---@param file any
---@return boolean
function terminal.is_terminal(file)
   return io.type(file) == "file" and C.grb_is_terminal(file)
end

--- False without libedit or a terminal; `remember` and `edit` must then not be called.
---@return boolean
function terminal.open_editor()
   return C.grb_open_editor()
end

---@param entry string
function terminal.remember(entry)
   C.grb_remember_line(entry)
end

--- Returns what the user enters; false after Ctrl-C, and nil at the end of the input.
---@param prompt string
---@param complete fun(before_cursor: string): string, string gives what to type and what to list
---@return string|false|nil
function terminal.edit(prompt, complete)
   ---@type any
   local text = ffi.new("const char *[1]")
   C.grb_begin_line(prompt)
   local event = ffi.string(C.grb_edit_line(text))
   while event == "tab" do
      local ok, insertion, listing = pcall(complete, ffi.string(text[0]))
      C.grb_complete_line(ok and insertion or "", ok and listing or "")
      event = ffi.string(C.grb_edit_line(text))
   end
   if event ~= "end" then
      return event == "enter" and ffi.string(text[0])
   end
end

---@param path string
function terminal.create_private(path)
   C.grb_create_private(path)
end

--- The paths that start with `prefix`, sorted. A folder ends in a slash.
---@param prefix string
---@return string[]
function terminal.paths(prefix)
   local pattern, paths = prefix:gsub("[*?[\\]", "\\%0") .. "*", {}
   local path = C.grb_matching_path(pattern, 0)
   while path ~= nil do
      paths[#paths + 1] = ffi.string(path)
      path = C.grb_matching_path(pattern, #paths)
   end
   return paths
end

return terminal
