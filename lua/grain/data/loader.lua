-- Serving a data set in batches.

local check = require "grain.check"
local handles = require "grain.ffi.handles"
local ops = require "grain.ops"
local plans = require "grain.ffi.plans"
local source_of = require "grain.data.dataset"

local OPTIONS = {
   batch_size = check.count(1),
   shuffle = check.boolean(false),
   drop_last = check.boolean(false),
   transform = check.callable(),
   device = check.string(),
}

---@type table<grain.Loader, { source: grain.Source, options: table }>
local states = setmetatable({}, { __mode = "k" })

local LOADER = check.rule("a loader", function(value)
   return states[value]
end)()

---@class grain.Loader
local Loader = {}
local meta = { __name = "loader", __index = Loader }

--- The number of batches in one pass.
---@return integer
function Loader:size()
   local state = states[check.argument("size", "self", self, LOADER)]
   return (state.options.drop_last and math.floor or math.ceil)(
      state.source.size() / state.options.batch_size
   )
end

--- Makes each batch one call early, so that its copy to a GPU is queued before it is wanted.
---@param make fun(): any[]?
---@return fun(): any[]?
local function prefetching(make)
   local started, ahead = false, nil
   return function()
      local batch = ahead
      if not started then
         started, batch = true, make()
      end
      ahead = batch and make()
      for _, field in ipairs(ahead or {}) do
         if handles.is_tensor(field) then
            field:keep() -- past the end of any scope around this call
         end
      end
      return batch
   end
end

--- Iterates over one pass: `for x, y in loader:batches() do`. Batches are copies.
---@return function
function Loader:batches()
   local state = states[check.argument("batches", "self", self, LOADER)]
   local options, samples, count, served = state.options, state.source.size(), self:size(), 0
   local order = (options.shuffle and ops.randperm(samples) or ops.arange(samples)):keep()
   local function indices()
      local first = served * options.batch_size
      return order:narrow(1, first + 1, math.min(options.batch_size, samples - first))
   end
   local function make()
      if served == count then
         return nil
      end
      local batch = state.source.batch(indices())
      served = served + 1
      if state.source.ahead and served < count then
         state.source.ahead(indices())
      end
      if options.transform then
         batch = { options.transform(unpack(batch)) }
         check.argument("loader", "the first result of transform", batch[1], check.any())
      end
      for i, field in ipairs(options.device and batch or {}) do
         batch[i] = handles.is_tensor(field) and field:to(options.device) or field
      end
      return batch
   end
   local next_batch = options.device and options.device ~= "cpu" and prefetching(make) or make
   return function()
      plans.forbid("take batches from a loader")
      local batch = next_batch()
      if not batch then
         return nil
      end
      return unpack(batch)
   end
end

--- `transform` takes the fields of a batch and returns the ones to serve.
---@param dataset table a list of tensors, or an object with size() and get(i)
---@param options? table batch_size, shuffle, drop_last, transform, device
---@return grain.Loader
local function loader(dataset, options)
   local state =
      { source = source_of("loader", dataset), options = check.options("loader", options, OPTIONS) }
   ops.zeros(0, { device = state.options.device }) -- a bad device is an error now, not at the first batch
   local self = setmetatable({}, meta)
   states[self] = state
   return self
end

return { loader = loader }
