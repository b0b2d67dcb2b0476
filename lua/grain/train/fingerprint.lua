-- A fingerprint of the data and the model, to tell whether they behave as when a checkpoint was saved.
--
-- It is taken on the run's first batch. A checkpoint stores the random state that drew that batch, a hash of
-- the batch, and a hash of the model's output for it. Resuming draws the batch and runs the model again, and
-- compares. The batch itself is not stored, since it may be large or private.

local approx_hash = require "grain.train.approx_hash"
local autocast = require("grain.autograd.autocast").autocast
local check = require "grain.core.check"
local dry_run = require "grain.train.dry_run"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"
local loaders = require "grain.data.loader"
local members = require "grain.chain.members"
local quantized = require "grain.chain.quantized_weight"
local random_state = require "grain.tensor.random_state"
local step = require "grain.train.step"

jit.off(true, true) -- a JIT trace would keep this module's closures alive, and the tensors that they hold

--- Relative tolerances. Another machine may prepare tensors and decode images a little differently, and a GPU
--- may multiply in TF32.
local TOLERANCE = { tensors = 1e-6, batch = 2e-3, result = 2e-4, other_device = 1e-2, half = 5e-2 }
--- A loss near 0 is the difference of larger numbers, and has their error.
local SMALLEST_RESULT = 0.1

---@class grain.DataRecord
---@field tensors? grain.ApproxHash of a data set that is in memory
---@field random? grain.RandomSnapshot at the start of a pass...
---@field batch? grain.ApproxHash ...and its first batch

---@class grain.Fingerprint
---@field records table<string, grain.DataRecord> for "data" and "validation"
---@field batch? any[] a copy of the first training batch
---@field changes_lua table<string, boolean> for each way, whether the script's functions change Lua state
---@field first_way integer the first that has not failed
local Fingerprint = {}
Fingerprint.__index = Fingerprint

Fingerprint.LOADERS = { "data", "validation" }

---@param t grain.Training
---@return grain.Fingerprint
function Fingerprint.new(t)
   local records = {}
   for _, option in ipairs(Fingerprint.LOADERS) do
      local tensors = loaders.tensors_of(t.config[option])
      records[option] = { tensors = tensors and approx_hash.of(tensors) }
   end
   return setmetatable({ records = records, changes_lua = {}, first_way = 1 }, Fingerprint)
end

--- A deep copy, since a step may write into its batch.
---@param value any
---@param copies table
---@return any
local function copy_of(value, copies)
   if handles.is_tensor(value) then
      return value:detach():clone():keep()
   elseif check.is_plain(value) and not copies[value] then
      copies[value] = {}
      for key, item in entries(value) do
         copies[value][key] = copy_of(item, copies)
      end
   end
   return copies[value] or value
end

---@param option string
---@param random grain.RandomSnapshot
---@param batch any[]?
function Fingerprint:record(option, random, batch)
   local record = self.records[option]
   record.random, record.batch = random, approx_hash.of(batch)
   if option == "data" then
      self.batch = batch and batch[1] ~= nil and copy_of(batch, {}) or nil
   end
end

--- Copies another fingerprint's record of a loader's first batch.
---@param option string
---@param other grain.Fingerprint
function Fingerprint:inherit(option, other)
   local own, theirs = self.records[option], other.records[option]
   own.random, own.batch = theirs.random, theirs.batch
   self.batch = option == "data" and other.batch or self.batch
end

--- Starts a whole pass over a loader. The first such pass records its first batch.
---@param t grain.Training
---@param option string
---@return fun(): any[]?
function Fingerprint:batches(t, option)
   if self.records[option].batch then
      return (t.strategy:batches(t.config[option]))
   end
   local random = random_state.capture()
   local batches = t.strategy:batches(t.config[option])
   return function()
      local batch = batches()
      if not self.records[option].batch then
         self:record(option, random, batch)
      end
      return batch
   end
end

--- Whether a loader's data matches a checkpoint's record. It draws the loader's first batch to find out.
---@param t grain.Training
---@param option string
---@param saved grain.DataRecord
---@return boolean
function Fingerprint:has_same_data(t, option, saved)
   local own = self.records[option]
   if saved.random and not own.batch and t.config[option] then
      local batch = random_state.under(saved.random, function()
         return t.strategy:batches(loaders.rewound(t.config[option]))()
      end)
      self:record(option, saved.random, batch)
   end
   return not (
         saved.tensors
         and own.tensors
         and not approx_hash.close(saved.tensors, own.tensors, TOLERANCE.tensors)
      )
      and not (saved.batch and own.batch and not approx_hash.close(saved.batch, own.batch, TOLERANCE.batch))
end

--- The ways to run the model, most thorough first. A training run uses the first that works.
local WAYS = { "training", "eval", "model alone" }

--- Runs the model on the recorded batch, in full precision.
---@param t grain.Training
---@param way string
---@return any results, grain.Tensor[]? buffers
function Fingerprint:run(t, way)
   local batch = copy_of(self.batch, {})
   for _, chain in ipairs((members.chains(t.model))) do
      members.state(chain).training = way == "training"
   end
   if way == "model alone" then
      local model = t.model --[[@as function]]
      return { autocast(false, model, unpack(batch, 1, math.max(#batch - 1, 1))) }
   end
   local result = step.forward("fit", t.model, check.merge(t.config, { precision = "float32" }), true)(batch)
   -- Batch norm hides a change of scale from the output, but not from its running statistics.
   return { result.loss, result.output }, copy_of(t.model:buffers(), {})
end

--- The hash of that run, or nil if this way does not work. At first use it must give the same result twice,
--- since a step that carries state from batch to batch would not have that state after resuming.
---@param t grain.Training
---@param way string
---@return grain.ApproxHash?
function Fingerprint:result(t, way)
   local is_first = self.changes_lua[way] == nil
   local function run()
      random_state.restore(self.records.data.random)
      return { self:run(t, way) }
   end
   local roots = (is_first or self.changes_lua[way]) and { t.model, t.config.step or t.config.loss } or nil
   local before = random_state.capture()
   local ok, both, changed = pcall(dry_run, t.model, roots, function()
      local buffers = copy_of(t.model:buffers(), {})
      local first = run()
      for i, buffer in ipairs(is_first and t.model:buffers() or {}) do
         buffer:detach():copy_(buffers[i])
      end
      return { first, is_first and run() or nil }
   end)
   random_state.restore(before)
   errors.propagate(ok, both)
   if
      not both
      or (
         both[2] and not approx_hash.close(approx_hash.of(both[1]), approx_hash.of(both[2]), TOLERANCE.result)
      )
   then
      return nil
   end
   self.changes_lua[way] = self.changes_lua[way] or changed
   return (approx_hash.of(both[1]))
end

--- What decides the model's rounding errors: its kind of device, or "half" for half precision. A quantised
--- layer rounds its input about as coarsely on a CPU, and that magnifies any difference between machines.
---@param t grain.Training
---@return string
local function arithmetic_of(t)
   local device = "cpu"
   for _, chain in ipairs((members.chains(t.model))) do
      if quantized.of(chain) then
         return "half"
      end
   end
   for _, parameter in ipairs(t.model:parameters()) do
      if parameter.dtype:find("float16") then
         return "half"
      end
      device = parameter.device ~= "cpu" and "cuda" or device
   end
   return device
end

---@class grain.SavedFingerprint
---@field records table<string, grain.DataRecord>
---@field result? grain.ApproxHash
---@field way? string
---@field arithmetic? string

--- The state to store in a checkpoint.
---@param t grain.Training
---@return table
function Fingerprint:get_state(t)
   local result
   while self.batch and WAYS[self.first_way] and not result do
      result = self:result(t, WAYS[self.first_way])
      self.first_way = self.first_way + (result and 0 or 1)
   end
   return {
      records = self.records,
      result = result,
      way = WAYS[self.first_way],
      arithmetic = arithmetic_of(t),
   }
end

---@param stored grain.StateReader
---@return grain.SavedFingerprint
function Fingerprint.read(stored)
   local saved = { records = {}, result = approx_hash.read(stored, "result") }
   saved.way = saved.result and stored:value("way", check.one_of(WAYS))
   saved.arithmetic = stored:value("arithmetic", check.string())
   for _, option in ipairs(Fingerprint.LOADERS) do
      local part = stored:part("records"):part(option)
      saved.records[option] = {
         tensors = approx_hash.read(part, "tensors"),
         batch = approx_hash.read(part, "batch"),
         random = part:has("random") and random_state.read(part:part("random")) or nil,
      }
   end
   return saved
end

--- Whether the model, which has the checkpoint's weights, gives the checkpoint's result.
---@param t grain.Training
---@param saved grain.SavedFingerprint?
---@return boolean
function Fingerprint:has_same_result(t, saved)
   local result, arithmetic = self.batch and self:result(t, saved and saved.way or WAYS[1]), arithmetic_of(t)
   if not (result and saved and saved.result) then
      return false
   end
   local tolerance = (arithmetic == "half" or saved.arithmetic == "half") and TOLERANCE.half
      or (arithmetic == "cuda" or saved.arithmetic == "cuda") and TOLERANCE.other_device
      or TOLERANCE.result
   return approx_hash.close(saved.result, result, tolerance, SMALLEST_RESULT)
end

return Fingerprint
