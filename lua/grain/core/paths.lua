-- Helpers for file paths, and for the environment variables that name them.

local errors = require "grain.core.errors"

local paths = {}

--- Whether a file or a folder is there, and may be read.
---@param path string
---@return boolean
function paths.exists(path)
   local file = io.open(path)
   return file ~= nil and file:close() == true
end

--- Whether a file is safe to overwrite: it is absent, or empty, or `is_ours` accepts it. It is opened for
--- writing too, so that a pipe does not block. If it cannot be opened, the write itself reports that.
---@param path string
---@param is_ours fun(file: file*): boolean
---@return boolean
function paths.may_replace(path, is_ours)
   local file = io.open(path, "r+b") or io.open(path, "rb")
   if not file then
      return true
   end
   local is_empty = (file:seek("end") or 0) == 0 or not (file:seek("set") and file:read(0))
   local verdict = is_empty or is_ours(file)
   file:close()
   return verdict
end

--- Removes a file, if it is there.
---@param who string
---@param path string
function paths.remove(who, path)
   local removed, problem = os.remove(path)
   if not removed and paths.exists(path) then
      errors.raise("%s: could not remove %s", who, problem)
   end
end

---@param path string
---@return string? extension in lower case, without the dot
function paths.extension(path)
   return path:lower():match("%.(%w+)$")
end

--- A variable of the environment, unless it is empty.
---@param name string
---@return string?
function paths.setting(name)
   return os.getenv(name) ~= "" and os.getenv(name) or nil
end

--- The folder that holds all of the user's caches.
---@return string
function paths.caches()
   return paths.setting("XDG_CACHE_HOME") or (paths.setting("HOME") or ".") .. "/.cache"
end

--- grain's own cache.
---@return string
function paths.cache()
   return paths.setting("GRAIN_CACHE") or paths.caches() .. "/grain"
end

--- A folder that comes with grain, such as "docs": in grain's folder once installed, or else in the checkout.
---@param name string
---@param in_checkout? string its path there, if that differs
---@return string
function paths.shipped(name, in_checkout)
   local folder = debug.getinfo(1, "S").source:match("^@(.*)/core/paths%.lua$")
   local checkout = folder:match("^(.*)lua/grain$")
   return checkout and checkout .. (in_checkout or name) or folder .. "/" .. name
end

return paths
