-- What the targets share: seeds from files, and calls that must give a value or one of grain's errors.

local entries = require "grain.core.entries"
local grain = require "grain"
local system = require "spec.support.system"

local support = {}

--- The file that holds the current input.
support.PATH = system.folder() .. "/input"

local HERE = debug.getinfo(1, "S").short_src

--- grain raises at its caller's line. An error of Lua's own has a place inside grain, or none; or else
--- grain has quoted it.
---@param problem string
---@return boolean
local function is_unmeant(problem)
   return problem:sub(1, #HERE) ~= HERE
      or (problem:find("attempt to %l+ ") or problem:find("bad argument #%d")) ~= nil
end

---@param ok boolean
---@param ... any
---@return boolean ok, any ...
local function judged(ok, ...)
   if not ok and is_unmeant(tostring((...))) then
      error("not one of grain's errors: " .. tostring((...)), 0)
   end
   return ok, ...
end

--- As `pcall`, but it raises unless the error is one that grain meant.
---@param fn function
---@param ... any
---@return boolean ok, any ...
function support.try(fn, ...)
   return judged(pcall(fn, ...))
end

--- Copies each tensor in a value, so that the sanitizer sees whether its memory is its own.
---@param value any
function support.touch(value)
   local queue, seen = { value }, {}
   for _, item in ipairs(queue) do
      if grain.is_tensor(item) then
         support.try(item:numel() < 2 ^ 16 and item.clone or item.detach, item)
      elseif type(item) == "table" and not seen[item] then
         seen[item] = true
         for _, inner in entries(item) do
            queue[#queue + 1] = inner
         end
      end
   end
end

--- Lists and loads an input that grain takes for this format. What loads must also be listed.
---@param format string a module in grain.files
---@param input string
---@return any value, grain.Listing? listing
function support.load(format, input)
   if not require("grain.files." .. format).recognises(input:sub(1, 4096)) then
      return
   end
   local listed, listing = support.try(grain.inspect, system.write(support.PATH, input))
   local loaded, value = support.try(grain.load, support.PATH)
   assert(listed or not loaded, listing)
   if listed then
      assert(tostring(listing))
   end
   if loaded then
      support.touch(value)
      return value, listing
   end
end

--- The same for a format of named tensors, which must be as they were listed, and load singly.
---@param format string
---@param input string
function support.load_named(format, input)
   local named, listing = support.load(format, input)
   for i, item in ipairs(listing or {}) do
      local x = grain.is_tensor(named) and named or named[item.name]
      if i == 1 and format ~= "npy" and listing.format == format then
         x = grain.load(support.PATH, { name = item.name })
      end
      assert(x.dtype == item.dtype and table.concat(x.shape, "x") == table.concat(item.shape, "x"))
   end
end

--- The specs' fixtures that have an extension, and the files that grain writes for some values.
---@param extension string
---@param values any[]
---@return string[]
function support.seeds(extension, values)
   local folder, seeds = "spec/exchange/fixtures/", {}
   for _, name in ipairs(system.list(folder)) do
      seeds[#seeds + 1] = name:sub(-#extension) == extension and system.read(folder .. name) or nil
   end
   for _, value in ipairs(values) do
      grain.save(value, support.PATH .. extension)
      table.insert(seeds, system.read(support.PATH .. extension))
   end
   return seeds
end

---@param bytes string
---@return string
function support.gzipped(bytes)
   return (system.run("gzip -n < " .. system.write(support.PATH, bytes)))
end

return support
