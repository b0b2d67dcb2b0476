-- What the specs of other tools' files share.

local grain = require "grain"
local system = require "spec.support.system"

local support = {}

local folder

--- A path that is free to write.
function support.scratch(name)
   folder = folder or system.folder()
   return folder .. "/" .. name
end

function support.fixture(name)
   return "spec/exchange/fixtures/" .. name
end

--- Loads a file that holds these bytes.
function support.load(bytes, options)
   return grain.load(system.write(support.scratch("given"), bytes), options)
end

--- A whole number as little-endian bytes.
function support.bytes(number, count)
   return count == 0 and "" or string.char(number % 256) .. support.bytes(math.floor(number / 256), count - 1)
end

--- A tensor's dtype, shape and values, or those of each in a table, for `assert.same`.
function support.contents(value)
   if grain.is_tensor(value) then
      return { value.dtype, value.shape, value:flatten():totable() }
   end
   local all = {}
   for name, x in require "grain.core.entries"(value) do
      all[name] = support.contents(x)
   end
   return all
end

--- What `grain.inspect` says, by name.
function support.listed(path)
   local all = {}
   for _, item in ipairs(grain.inspect(path)) do
      all[item.name] = item.problem
         or item.shape and item.dtype .. " " .. table.concat(item.shape, "x")
         or item.dtype
   end
   return all
end

--- The contents of the fixtures that hold every dtype.
function support.every_dtype()
   local all = {
      bool = { "bool", { 2, 3 }, { false, true, true, true, true, true } },
      uint16 = { "int32", { 2 }, { 1, 2 ^ 16 - 1 } },
      uint32 = { "int64", { 2 }, { 1, 2 ^ 32 - 1 } },
      uint64 = { "int64", { 2 }, { 1, 2 ^ 53 - 1 } },
      scalar = { "float32", {}, { 2.5 } },
      empty = { "float32", { 0, 3 }, {} },
   }
   for dtype in ("uint8 int8 int16 int32 int64 float16 float32 float64"):gmatch("%S+") do
      all[dtype] = { dtype, { 2, 3 }, { 0, 1, 2, 3, 4, 5 } }
   end
   return all
end

return support
