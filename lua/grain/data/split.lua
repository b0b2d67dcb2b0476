-- Dividing a data set in two, for training and validation.

local check = require "grain.core.check"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"
local native = require "grain.ffi.native"
local ops = require "grain.tensor.ops"
local source_of = require "grain.data.dataset"

jit.off(true, true) -- a JIT trace would keep this module's closures alive, and the tensors that they hold

local OPTIONS = { shuffle = check.boolean(true), seed = check.integer() }

local SHARE = check.rule("a fraction between 0 and 1, or a count of samples", function(value)
   return check.count().test(value) or (check.positive().test(value) and value < 1)
end)(0.1)

--- Fisher and Yates's shuffle on Park and Miller's generator, which leaves grain's own stream alone.
---@param count integer
---@param seed integer
---@return grain.Tensor
local function seeded_order(count, seed)
   local modulus = 2 ^ 31 - 1
   local state = seed % (modulus - 1) + 1
   local function draw()
      state = state * 48271 % modulus
      return state
   end
   -- The streams of nearby seeds would be multiples of each other without this.
   state = bit.bxor(draw(), bit.rshift(draw(), 11)) % (modulus - 1) + 1
   return native.from_values({ count }, count, "int64", function(order)
      for i = 0, count - 1 do
         local other = draw() % (i + 1)
         order[i] = order[other]
         order[other] = i
      end
   end)
end

--- The samples of an object at some indices, as another such object.
---@param dataset table
---@param indices integer[] from 0
---@return table
local function subset(dataset, indices)
   local part = setmetatable({}, { __chosen = indices })
   local function locate(method, i)
      return indices[check.position(method, i, #indices)] + 1
   end
   function part.size()
      return #indices
   end
   part.get = dataset.get and function(_, i)
      return dataset:get(locate("get", i))
   end
   for _, method in ipairs({ "batch", "ahead" }) do
      part[method] = check.is_callable(dataset[method])
            and function(_, positions)
               local located = {}
               for row, i in ipairs(positions) do
                  located[row] = locate(method, i)
               end
               return dataset[method](dataset, located)
            end
         or nil
   end
   return part
end

---@param samples any[]
---@return any[]
local function as_they_are(samples)
   return samples
end

--- Splits a data set into a training set and a validation set of the same kind. With `shuffle = false`, the
--- validation set is the last samples.
---@param dataset table a list of tensors, a list of other samples, or an object with size() and get(i)
---@param validation? number|table the second's share, 0.1 by default, or its count of samples
---@param options? { shuffle?: boolean, seed?: integer } without a seed, it follows `grain.seed`
---@return table train, table validation
local function split(dataset, validation, options)
   if options == nil and check.is_plain(validation) then
      validation, options = nil, validation --[[@as table]]
   end
   local is_samples = check.is_list(dataset) and not handles.is_tensor(dataset[1]) and dataset[1] ~= nil
   local source = source_of("split", dataset, is_samples and as_they_are or nil)
   local given = check.options("split", options, OPTIONS)
   local count, share = source.size(), check.argument("split", "validation", validation, SHARE)
   local held = share < 1 and math.max(math.floor(share * count + 0.5), 1) or share
   if held >= count then
      errors.raise("split: %d of %d samples for validation leave none for training", held, count)
   end
   local order = not given.shuffle and ops.arange(count)
      or given.seed and seeded_order(count, given.seed)
      or ops.randperm(count)
   local first, second = order:narrow(1, 1, count - held), order:narrow(1, count - held + 1, held)
   if dataset.size then
      return subset(dataset, first:totable()), subset(dataset, second:totable())
   elseif is_samples then
      return source.batch(first)[1], source.batch(second)[1]
   end
   return source.batch(first), source.batch(second)
end

return { split = split }
