-- Strings as files in memory, so that every reader of files can read a string too.

local C = require "grain.ffi.library"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"

local memory_files = {}

--- Files that are closed together. The kernel gives each a path under /proc.
---@class grain.MemoryFiles
---@field descriptors integer[]
---@field labels table<string, string> what messages call the file at each path
local Files = {}
Files.__index = Files

--- Returns the path of a new file.
---@param who string
---@param label string
---@param content string
---@return string
function Files:add(who, label, content)
   local descriptor = handles.check(C.grb_memory_file(content, #content), who)
   local path = "/proc/self/fd/" .. descriptor
   self.descriptors[#self.descriptors + 1], self.labels[path] = descriptor, label
   return path
end

---@param files grain.MemoryFiles
---@param ok boolean
---@param ... any
---@return any ...
local function close(files, ok, ...)
   for _, descriptor in ipairs(files.descriptors) do
      C.grb_close_file(descriptor)
   end
   local problem = ...
   if not ok and type(problem) == "string" then
      error((problem:gsub("/proc/self/fd/%d+", files.labels)), 0)
   end
   return errors.propagate(ok, ...)
end

--- Calls `fn(files)`, and then closes the files that it added. An error names them by their labels.
---@param fn fun(files: grain.MemoryFiles): ...
---@return any ...
function memory_files.using(fn)
   local files = setmetatable({ descriptors = {}, labels = {} }, Files)
   return close(files, pcall(fn, files))
end

--- Calls `fn` with the path of a file that has this content.
---@param who string
---@param content string
---@param fn fun(path: string): ...
---@return any ...
function memory_files.with(who, content, fn)
   return memory_files.using(function(files)
      return fn(files:add(who, "the string", content))
   end)
end

--- The options that follow a file's content in a call. LÖVE's `love.filesystem.read` gives the size as a
--- second result, which lands in their place.
---@param content string
---@param options any
---@return any
function memory_files.options_after(content, options)
   if options ~= #content then
      return options
   end
end

jit.off(true, true) -- a JIT trace would keep this module's closures alive, and the strings that they hold

return memory_files
