-- grain's layer over HDF5. An input is a recipe, from which hdf5_builder.c makes a file.

local entries = require "grain.core.entries"
local grain = require "grain"
local support = require "spec.fuzz.support"

local PATH, try = support.PATH, support.try

local hdf5 = {}

function hdf5.seeds()
   local seeds = {}
   for i = 1, 64 do
      local recipe = {}
      for j = 1, 2 * i do
         recipe[j] = math.random(0, 255)
      end
      seeds[i] = string.char(unpack(recipe))
   end
   return seeds
end

--- With those of the members that could not be read.
local function count_keys(group)
   local count = 0
   for _, holder in ipairs({ group, (getmetatable(group) or {}).gaps }) do
      for _ in entries(holder) do
         count = count + 1
      end
   end
   return count
end

--- Reads a dataset in each of the other ways.
local function read_parts(name)
   try(grain.load, PATH, { name = name, attributes = true })
   support.touch(select(2, try(grain.load, PATH, { name = name, slice = { { -1, -1 } } })))
   local ok, stream = try(grain.data.stream, PATH, name)
   if ok then
      try(stream.ahead, stream, { 1 })
      support.touch(select(2, try(stream.batch, stream, { stream:size(), 1, 2 })))
      stream:close()
   end
end

function hdf5.run(recipe)
   local builder = require "hdf5_builder" -- which only the fuzzer has
   local members = builder.build(PATH, recipe)
   local open = builder.count_open()
   local listed, listing = try(grain.inspect, PATH)
   local loaded, value = try(grain.load, PATH)
   assert(listed or not loaded, listing)
   support.touch(value)
   -- A root of one member may stand for that member.
   assert(not loaded or members < 2 or count_keys(value) == members, "a member was lost")
   try(grain.load, PATH, { attributes = true })
   try(grain.load, PATH, { into = grain.chain.Linear(2, 2, { init = "zeros" }), strict = false })
   if listed and listing[1] then
      read_parts(listing[#recipe % #listing + 1].name)
   end
   assert(builder.count_open() == open, "something was left open")
end

return hdf5
