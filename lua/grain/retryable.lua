-- Lets a module of grain's be required again after its loading failed, as for lack of memory or a Ctrl-C.
-- Lua would otherwise refuse it for the rest of the process.

---@param name string
---@param chunk function
---@return function
local function forgetting_failure(name, chunk)
   return function(...)
      local ok, result = pcall(chunk, ...)
      if not ok then
         package.loaded[name] = nil
         error(result, 0)
      end
      return result
   end
end

--- Another searcher may call all the rest too, as that of LuaRocks does.
local searching = false

--- Finds grain's modules by the other searchers.
---@param name string
---@return function?
local function searcher(name)
   if searching or not name:find("^grain%.") then
      return nil
   end
   for _, other in ipairs(package.loaders) do
      searching = true
      local ok, found = pcall(other, name)
      searching = false
      if not ok then
         error(found, 0)
      elseif type(found) == "function" then
         return forgetting_failure(name, found)
      end
   end
end

table.insert(package.loaders, 1, searcher)
