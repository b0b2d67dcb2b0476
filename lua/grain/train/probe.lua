-- Telling whether the data, a transform or the model behaves as it did when a checkpoint was saved.
--
-- The probe is the first batch that the training took. A checkpoint holds the random state that it was drawn
-- with, a digest of it, and a digest of what the saved weights make of it. Resuming draws the batch again and
-- runs the model again. The batch itself is not stored, since it may be large or private.

local Reach = require "grain.compile.reach"
local autograd = require "grain.autograd"
local check = require "grain.check"
local digest = require "grain.train.digest"
local entries = require "grain.entries"
local errors = require "grain.errors"
local handles = require "grain.ffi.handles"
local loaders = require "grain.data.loader"
local members = require "grain.chain.members"
local modes = require "grain.ffi.modes"
local random_state = require "grain.random_state"
local step = require "grain.train.step"

jit.off(true, true) -- a trace would keep this module's closures alive, and the tensors that they hold

--- Relative tolerances. Another machine may prepare tensors, and decode images, a little differently. Another
--- device may multiply with a 10-bit fraction.
local TOLERANCE = { tensors = 1e-6, batch = 2e-3, result = 2e-4, other_device = 1e-2, half = 5e-2 }
--- A loss near 0 is the difference of larger numbers, and has their error.
local SMALLEST_RESULT = 0.1

---@class grain.DataRecord
---@field tensors? grain.Digest of a data set that is in memory
---@field random? grain.RandomSnapshot at the start of a pass...
---@field batch? grain.Digest ...and its first batch

---@class grain.Probe
---@field records table<string, grain.DataRecord> for "data" and "validation"
---@field batch? any[] a copy of the first training batch
---@field is_repeatable? boolean whether the model gives the same for it each time, once that is known
local Probe = {}
Probe.__index = Probe

Probe.LOADERS = { "data", "validation" }

---@param t grain.Training
---@return grain.Probe
function Probe.new(t)
   local records = {}
   for _, option in ipairs(Probe.LOADERS) do
      local tensors = loaders.tensors_of(t.given[option])
      records[option] = { tensors = tensors and digest.of(tensors) }
   end
   return setmetatable({ records = records }, Probe)
end

--- A step may write into its batch.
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
function Probe:record(option, random, batch)
   local record = self.records[option]
   record.random, record.batch = random, digest.of(batch)
   if option == "data" then
      self.batch = batch and batch[1] ~= nil and copy_of(batch, {}) or nil
   end
end

--- Takes over another probe's first batch of a loader.
---@param option string
---@param other grain.Probe
function Probe:inherit(option, other)
   local own, theirs = self.records[option], other.records[option]
   own.random, own.batch = theirs.random, theirs.batch
   self.batch = option == "data" and other.batch or self.batch
end

--- Starts a whole pass over a loader. The first such pass gives the probe.
---@param t grain.Training
---@param option string
---@return fun(): any[]?
function Probe:batches(t, option)
   if self.records[option].batch then
      return (t.team:batches(t.given[option]))
   end
   local random = random_state.capture()
   local batches = t.team:batches(t.given[option])
   return function()
      local batch = batches()
      if not self.records[option].batch then
         self:record(option, random, batch)
      end
      return batch
   end
end

--- Whether a loader gives what a checkpoint's record says. It takes the loader's first batch to find out.
---@param t grain.Training
---@param option string
---@param saved grain.DataRecord
---@return boolean
function Probe:has_same_data(t, option, saved)
   local own = self.records[option]
   if saved.random and not own.batch and t.given[option] then
      local batch = random_state.under(saved.random, function()
         return t.team:batches(loaders.rewound(t.given[option]))()
      end)
      self:record(option, saved.random, batch)
   end
   return not (
         saved.tensors
         and own.tensors
         and not digest.agree(saved.tensors, own.tensors, TOLERANCE.tensors)
      )
      and not (saved.batch and own.batch and not digest.agree(saved.batch, own.batch, TOLERANCE.batch))
end

--- The loss and the output for the probe, in eval mode and full precision.
---@param t grain.Training
---@return grain.Digest
function Probe:evaluate(t)
   local forward = step.forward("fit", t.model, check.merge(t.given, { precision = "float32" }), true)
   local result = random_state.under(self.records.data.random, modes.read_only, function()
      return members.in_eval_mode(t.model, autograd.no_grad, forward, copy_of(self.batch, {}))
   end)
   return digest.of({ result.loss, result.output })
end

--- A digest of what the model makes of the probe. It is nil where the script's functions cannot be tried: if
--- they need gradients, write to tensors, or give something else each time. The training must go on as if
--- they had not run, so whatever they change in Lua is put back.
---@param t grain.Training
---@return grain.Digest?
function Probe:result(t)
   if not self.batch or self.is_repeatable == false then
      return nil
   end
   local reach = Reach.new()
   reach:add({ t.model, t.given.step or t.given.loss }, "")
   local ok, result = pcall(function()
      local first = self:evaluate(t)
      self.is_repeatable = self.is_repeatable or digest.agree(first, self:evaluate(t), TOLERANCE.result)
      return first
   end)
   reach.snapshot:restore()
   errors.propagate(ok or not errors.is_interruption(result), result)
   return ok and self.is_repeatable and result or nil
end

--- How the model's results are rounded: its device, or "half".
---@param t grain.Training
---@return string
local function arithmetic_of(t)
   local device = "cpu"
   for _, parameter in ipairs(t.model:parameters()) do
      if parameter.dtype:find("float16") then
         return "half"
      end
      device = parameter.device ~= "cpu" and "cuda" or device
   end
   return device
end

---@class grain.SavedProbe
---@field records table<string, grain.DataRecord>
---@field result? grain.Digest
---@field arithmetic? string

--- For a checkpoint.
---@param t grain.Training
---@return table
function Probe:pack(t)
   return { records = self.records, result = self:result(t), arithmetic = arithmetic_of(t) }
end

---@param stored grain.Stored
---@return grain.SavedProbe
function Probe.read(stored)
   local saved = { records = {}, result = digest.read(stored, "result") }
   saved.arithmetic = stored:value("arithmetic", check.string())
   for _, option in ipairs(Probe.LOADERS) do
      local part = stored:part("records"):part(option)
      saved.records[option] = {
         tensors = digest.read(part, "tensors"),
         batch = digest.read(part, "batch"),
         random = part:has("random") and random_state.read(part:part("random")) or nil,
      }
   end
   return saved
end

--- Whether the model, which has the checkpoint's weights, gives the checkpoint's result.
---@param t grain.Training
---@param saved grain.SavedProbe?
---@return boolean
function Probe:has_same_result(t, saved)
   local result, arithmetic = self:result(t), arithmetic_of(t)
   if not (result and saved and saved.result) then
      return false
   end
   local tolerance = (arithmetic == "half" or saved.arithmetic == "half") and TOLERANCE.half
      or (arithmetic == "cuda" or saved.arithmetic == "cuda") and TOLERANCE.other_device
      or TOLERANCE.result
   return digest.agree(saved.result, result, tolerance, SMALLEST_RESULT)
end

return Probe
