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

--- Finds grain's modules by the other searchers.
---@param name string
---@return function?
local function searcher(name)
   for _, other in ipairs(name:find("^grain%.") and package.loaders or {}) do
      local chunk = other ~= searcher and other(name)
      if type(chunk) == "function" then
         return forgetting_failure(name, chunk)
      end
   end
end

table.insert(package.loaders, 2, searcher)
