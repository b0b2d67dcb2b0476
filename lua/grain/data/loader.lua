-- The data loader, which serves a data set in batches.

local StateReader = require "grain.tensor.state_reader"
local check = require "grain.core.check"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"
local length_groups = require "grain.data.length_groups"
local ops = require "grain.tensor.ops"
local plans = require "grain.ffi.plans"
local private_state = require "grain.core.private_state"
local random_state = require "grain.tensor.random_state"
local scopes = require "grain.tensor.scope"
local shard = require "grain.data.shard"
local source_of = require "grain.data.dataset"
local tables = require "grain.tensor.tables"
local temporaries = require "grain.tensor.temporaries"

jit.off(true, true) -- a JIT trace would keep this module's closures alive, and the tensors that they hold

local loaders = {}

local OPTIONS = {
   batch_size = check.count(1),
   shuffle = check.boolean(false),
   drop_last = check.boolean(false),
   collate = check.callable(),
   group_by_length = length_groups.RULE,
   transform = check.callable(),
   device = check.string(),
}

--- A loader's position in an epoch. It is all that a checkpoint needs to resume that epoch.
---@class grain.LoaderPosition
---@field random? grain.RandomSnapshot that its order was drawn from
---@field made integer how many batches
---@field waiting? any[] the last of those, if it was made early and is yet to be served

---@class grain.LoaderState
---@field source grain.Samples
---@field options table
---@field lengths? grain.Tensor of the samples, if they are grouped by that
---@field place? grain.LoaderPosition of the latest pass, until it ends
---@field resumes? boolean whether the next pass starts there

---@type table<grain.Loader, grain.LoaderState>
local states = private_state.table()

local LOADER = check.instance("a loader", states)

---@class grain.Loader
local Loader = {}
local meta = { __name = "loader", __index = Loader }

--- The number of batches in one epoch.
---@return integer
function Loader:size()
   local state = states[check.argument("size", "self", self, LOADER)]
   return (state.options.drop_last and math.floor or math.ceil)(
      state.source.size() / state.options.batch_size
   )
end

---@param state grain.LoaderState
---@param batch any[]
---@return any[]
local function to_device(state, batch)
   local device = state.options.device
   return not device and batch
      or tables.map("loader", batch, function(value)
         return handles.is_tensor(value) and value:to(device) or value
      end)
end

--- Returns the function that makes each further batch of a pass, or one rank's part of each.
---@param state grain.LoaderState
---@param place grain.LoaderPosition
---@param order grain.Tensor
---@param count integer
---@param replica grain.Replica
---@return fun(): any[]?
local function batch_iterator(state, place, order, count, replica)
   local source, options = state.source, state.options
   local function indices()
      local first, full = place.made * options.batch_size, options.batch_size
      local before, own = shard.of(replica, math.min(full, order:size(1) - first), full)
      return own > 0 and order:narrow(1, first + before + 1, own) or nil
   end
   return function()
      if place.made >= count then
         return nil
      end
      local current = indices()
      local batch = current and source.batch(current) or {}
      place.made = place.made + 1
      local coming = source.ahead and place.made < count and indices()
      if coming then
         source.ahead(coming)
      end
      if options.transform and current then
         temporaries.admit(options.transform)
         batch = { options.transform(check.results("loader", batch, #batch)) }
         for i = 1, math.max(table.maxn(batch), 1) do
            check.argument("loader", ("result %d of transform"):format(i), batch[i], check.any())
         end
      end
      return (to_device(state, batch))
   end
end

--- Makes a batch one call early, so that its copy to a GPU is queued before it is wanted.
---@param place grain.LoaderPosition
---@param make fun(): any[]?
local function prefetch(place, make)
   place.waiting = tables.map("loader", make(), function(value)
      return handles.is_tensor(value) and value:keep() or value -- past the end of any scope around this call
   end)
end

---@param state grain.LoaderState
---@return grain.Tensor
local function draw_order(state)
   local order = (state.options.shuffle and ops.randperm or ops.arange)(state.source.size())
   return state.lengths and length_groups.arrange(order, state.lengths, state.options) or order
end

--- The order of the samples in a pass: drawn now, or drawn again as it was.
---@param state grain.LoaderState
---@param place grain.LoaderPosition
---@return grain.Tensor
local function order_of(state, place)
   if place.random then
      return (random_state.under(place.random, draw_order, state))
   end
   place.random = state.options.shuffle and random_state.capture() or nil
   return (draw_order(state))
end

--- Starts a pass. Returns the function that gives each batch as a list of its fields.
---@param self grain.Loader
---@param replica grain.Replica
---@return fun(): any[]?
local function start(self, replica)
   plans.forbid_effect("take batches from a loader")
   local state = states[self]
   local place, device = state.resumes and state.place or { made = 0 }, state.options.device
   local make = batch_iterator(state, place, order_of(state, place):keep(), self:size(), replica)
   state.place, state.resumes = place, false
   return function()
      plans.forbid_effect("take batches from a loader")
      local batch = place.waiting and to_device(state, place.waiting) or make()
      place.waiting = nil
      if not batch then
         state.place = state.place ~= place and state.place or nil
      elseif device and device ~= "cpu" then
         prefetch(place, make)
      end
      return batch
   end
end

--- Iterates over one epoch: `for x, y in loader:batches() do`. Batches are copies. If the loader was saved in
--- the middle of an epoch and has just been loaded, it gives the rest of that epoch.
---@return function
function Loader:batches()
   local next_batch = start(check.argument("batches", "self", self, LOADER), { rank = 0, size = 1 })
   return function()
      local batch = next_batch()
      if not batch then
         return nil
      end
      return check.results("loader", batch, #batch)
   end
end

--- The state of a loader, unless a script has given it a `batches` of its own.
---@param data any
---@return grain.LoaderState?
local function state_of(data)
   return states[data] and not rawget(data, "batches") and states[data] or nil
end

--- Whether `data` is a loader over tensors, which runs none of the script's code but its transform.
---@param data any
---@return boolean
function loaders.is_over_tensors(data)
   return state_of(data) ~= nil and states[data].source.tensors ~= nil
end

--- Starts a pass over one rank's part of each batch, if `data` is a loader.
---@param data any
---@param replica grain.Replica
---@return (fun(): any[]?)?
function loaders.batches_for_rank(data, replica)
   return state_of(data) and start(data, replica)
end

--- If `data` is a loader, a copy that takes over its position. Iterating over `data` then leaves that alone.
---@param data any
---@return grain.Loader?
function loaders.fork(data)
   local state = state_of(data)
   if state then
      local copy = private_state.attach(states, setmetatable({}, meta), check.merge(state))
      state.resumes = false
      return copy
   end
end

--- A few numbers that identify the samples, if `data` is a loader.
---@param data any
---@return number[]
function loaders.checksums(data)
   return states[data] and states[data].source.checksums() or {}
end

--- The tensors of its data set, if `data` is a loader over tensors.
---@param data any
---@return grain.Tensor[]?
function loaders.tensors_of(data)
   return states[data] and states[data].source.tensors
end

--- If `data` is a loader, another like it that is at the start of a pass; otherwise `data`.
---@param data any
---@return any
function loaders.rewound(data)
   local state = state_of(data)
   local fresh = state and { source = state.source, options = state.options, lengths = state.lengths }
   return fresh and private_state.attach(states, setmetatable({}, meta), fresh) or data
end

--- What must not change between saving and loading.
---@param state grain.LoaderState
---@return table
local function settings_of(state)
   local o = state.options
   return {
      samples = state.source.size(),
      batch_size = o.batch_size,
      shuffle = o.shuffle,
      drop_last = o.drop_last,
      lengths = state.lengths and length_groups.checksum(state.lengths),
   }
end

meta.__state = {}

function meta.__state.get(self)
   local state = states[self] or errors.imitation(self)
   return check.merge(settings_of(state), { place = state.place and check.merge(state.place) })
end

function meta.__state.prepare(self, content)
   local state = states[self] or errors.imitation(self)
   local stored, place = StateReader.open(content, "a loader", "batch_size"), nil
   local settings = settings_of(state)
   if content.lengths ~= settings.lengths and content.samples == settings.samples then
      errors.raise("group_by_length, or the lengths that it finds, have changed")
   end
   settings.lengths = nil
   stored:expect(settings)
   if stored:has("place") then
      local part = stored:part("place")
      place = {
         random = state.options.shuffle and random_state.read(part:part("random")) or nil,
         made = part:value("made", check.whole()),
         waiting = part:has("waiting") and part:value("waiting", check.table()) or nil,
      }
      scopes.holders[place] = true
   end
   return function()
      state.place, state.resumes = place, true
   end
end

--- `collate` takes a list of samples and returns the fields of their batch. `transform` takes the fields of a
--- batch and returns the ones to serve. `group_by_length` puts samples of similar length in each batch.
---@param dataset table a list of tensors, or with `collate` of samples; or an object with size(), and get(i)
--- or batch(indices)
---@param options? table batch_size, shuffle, drop_last, collate, group_by_length, transform, device
---@return grain.Loader
function loaders.loader(dataset, options)
   local given = check.options("loader", options, OPTIONS)
   local state = { source = source_of("loader", dataset, given.collate), options = given }
   ops.zeros(0, { device = given.device }) -- a bad device is an error now, not at the first batch
   state.lengths = given.group_by_length and length_groups.measure(state.source, given.group_by_length) or nil
   return private_state.attach(states, setmetatable({}, meta), state)
end

return loaders
