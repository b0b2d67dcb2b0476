-- Reading, writing and listing whole files.

local console = require "grain.ffi.terminal"

local files = {}

--- Nil if there is no such file.
function files.read(path)
   local file = io.open(path, "rb")
   local content = file and file:read("*a")
   return file and file:close() and content
end

function files.write(path, content)
   local file = assert(io.open(path, "wb"))
   assert(file:write(content))
   assert(file:close())
end

--- The files in a folder and below it whose paths match a pattern. The folder ends in a slash.
function files.under(folder, pattern, found)
   found = found or {}
   for _, path in ipairs(console.paths(folder)) do
      if path:find("/$") then
         files.under(path, pattern, found)
      elseif path:find(pattern) then
         found[#found + 1] = path
      end
   end
   return found
end

return files
