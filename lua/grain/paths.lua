-- Small questions about paths.

local paths = {}

--- Whether a file or a folder is there, and may be read.
---@param path string
---@return boolean
function paths.exists(path)
   local file = io.open(path)
   return file ~= nil and file:close() == true
end

---@param path string
---@return string? extension in lower case, without the dot
function paths.extension(path)
   return path:lower():match("%.(%w+)$")
end

return paths
