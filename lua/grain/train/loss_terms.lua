-- What a loss is a mean over, so that batches can be weighted as if they were one.
--
-- A batch's cross entropy is a mean over the labels that count, which may be few in one batch and many in the
-- next. The loss may come from any function of the script's, so its ops are watched as they run. Each mean is
-- noted on its result, and sums and multiples of those keep the notes. A loss is then a sum of terms, each
-- with its own denominator. Whatever is not recognised is taken to be a mean over the samples.

local check = require "grain.check"
local errors = require "grain.errors"
local handles = require "grain.ffi.handles"
local invoke = require "grain.ffi.invoke"
local ops = require "grain.ops"

local is_tensor = handles.is_tensor

local loss_terms = {}

--- Further terms count as a mean over the samples.
loss_terms.MOST = 8

local USUAL_IGNORE_INDEX = -100

--- A note on a tensor of one element. With no field but `value`, it is a mean over the samples.
---@class grain.TermNote
---@field value grain.Tensor
---@field count? number|grain.Tensor its denominator...
---@field labels? grain.Tensor ...or else the labels that count, each by its class's weight
---@field weight? grain.Tensor
---@field ignore_index? number
---@field rows? integer the count holds only if the batch has so many samples
---@field sum_of? "losses"|"elements" it has not been divided yet
---@field is_scaled? boolean

---@param x any
---@return grain.TermNote[]?
local function notes_on(x)
   return is_tensor(x) and rawget(x, "_terms") or nil
end

--- Whether a tensor has an element for each item of the data that counts, such as the labels under a mask.
---@param x any
---@return boolean
local function is_per_item(x)
   return is_tensor(x) and rawget(x, "_is_per_item") == true
end

---@param x grain.Tensor
---@param note table
local function annotate(x, note)
   note.value = x
   rawset(x, "_terms", { note })
end

--- What each op's call says about its result `y`.
---@type table<string, fun(y: grain.Tensor, ...: any)>
local rules = {}

-- Means and sums -------------------------------------------------------------------------------

---@param names string
---@param describe fun(options: table, ...: any): table the note for a mean
local function define_losses(names, describe)
   for name in names:gmatch("%S+") do
      rules[name] = function(y, ...)
         local last = select(select("#", ...), ...)
         local options = check.is_plain(last) and last or {}
         if options.reduction == "none" then
            rawset(y, "_is_per_item", true)
         elseif options.reduction == "sum" then
            annotate(y, { sum_of = "losses" })
         else
            annotate(y, is_tensor((...)) and describe(options, ...) or {})
         end
      end
   end
end

define_losses(
   "mse_loss l1_loss huber_loss smooth_l1_loss binary_cross_entropy binary_cross_entropy_with_logits kl_div "
      .. "hinge_embedding_loss margin_ranking_loss",
   function(options, x)
      return { count = options.reduction == "batchmean" and x.shape[1] or x:numel() }
   end
)

define_losses("cosine_embedding_loss multi_margin_loss", function(options, x)
   return { count = x:numel() / x:size(options.axis or -1) }
end)

define_losses("ctc_loss", function()
   return {}
end)

define_losses("cross_entropy nll_loss", function(options, scores, labels, weight)
   labels = is_tensor(labels) and labels or options.labels
   if labels.ndim == scores.ndim then -- probabilities
      return { count = scores:numel() / scores:size(options.axis or -1) }
   end
   return {
      labels = labels,
      weight = is_tensor(weight) and weight or options.weight,
      ignore_index = options.ignore_index or USUAL_IGNORE_INDEX,
   }
end)

function rules.index_by(y, _, _, picks)
   if is_tensor(picks) and picks.dtype == "bool" then
      rawset(y, "_is_per_item", true)
   end
end

function rules.masked_select(y)
   rawset(y, "_is_per_item", true)
end

--- A mean over something of the same size in every batch, such as the classes, is no mean over the data.
function rules.mean(y, x)
   if is_tensor(x) and x.ndim > 0 and y:numel() == 1 and not notes_on(x) then
      annotate(y, { count = x:numel(), rows = not is_per_item(x) and x:size(1) or nil })
   elseif notes_on(x) then
      rules.clone(y, x)
   end
end

function rules.sum(y, x)
   if notes_on(x) then
      rules.clone(y, x)
   elseif y:numel() == 1 then
      annotate(y, { sum_of = "elements" })
   end
end

-- Arithmetic on those ----------------------------------------------------------------------------

--- Notes that `y` is a linear function of `x`.
---@param y grain.Tensor
---@param x any
---@param apply fun(term: grain.Tensor): grain.Tensor
local function scale(y, x, apply)
   local notes, scaled = notes_on(x), {}
   if notes and y:numel() == 1 then
      for i, note in ipairs(notes) do
         scaled[i] = check.merge(note, { value = notes[2] and apply(note.value) or y, is_scaled = true })
      end
      rawset(y, "_terms", scaled)
   end
end

function rules.clone(y, x)
   local notes = notes_on(x)
   if notes and not rawequal(x, y) then
      rawset(y, "_terms", notes[2] and notes or { check.merge(notes[1], { value = y }) })
   end
end
rules.to, rules.reshape, rules.view, rules.squeeze = rules.clone, rules.clone, rules.clone, rules.clone

function rules.neg(y, x)
   scale(y, x, ops.neg)
end

function rules.mul(y, a, b)
   if not (notes_on(a) and notes_on(b)) then
      local factor = notes_on(a) and b or a
      scale(y, notes_on(a) and a or b, function(term)
         return term * factor
      end)
   end
end

--- A sum that is divided by a count is a mean. A number can be told to be a count only after a loss op:
--- `x:sum() / 2` may be half of anything.
function rules.div(y, x, divisor)
   local notes = notes_on(x)
   local sum_of = notes and not notes[2] and y:numel() == 1 and notes[1].sum_of
   if sum_of and is_tensor(divisor) and not divisor.requires_grad then
      annotate(y, { count = divisor })
   elseif sum_of == "losses" and type(divisor) == "number" then
      annotate(y, { count = divisor })
   elseif not notes_on(divisor) then
      scale(y, x, function(term)
         return term / divisor
      end)
   end
end

---@param y grain.Tensor
---@param a any
---@param b any
---@param sign fun(term: grain.Tensor): grain.Tensor for those of `b`
local function join(y, a, b, sign)
   if not (notes_on(a) or notes_on(b)) or y:numel() ~= 1 then
      return
   elseif b == 0 or (a == 0 and sign == ops.clone) then
      return rules.clone(y, b == 0 and a or b)
   end
   local joined = {}
   for side, x in ipairs({ a, b }) do
      local is_number = not is_tensor(x)
      for _, note in ipairs(notes_on(x) or { { value = is_number and ops.full_like(y, x) or x } }) do
         local copy = check.merge(note, { value = side == 2 and sign(note.value) or note.value })
         joined[#joined + 1], copy.sum_of = copy, nil
      end
   end
   rawset(y, "_terms", joined)
end

function rules.add(y, a, b, options)
   if options == nil then
      join(y, a, b, ops.clone)
   end
end

function rules.sub(y, a, b, options)
   if options == nil then
      join(y, a, b, ops.neg)
   end
end

-- Watching -------------------------------------------------------------------------------------

---@param name string
---@param y grain.Tensor
---@param ... any
local function listen(name, y, ...)
   local a, b = ...
   local source = is_per_item(a) and a or is_per_item(b) and b
   if source and source:numel() == y:numel() then
      rawset(y, "_is_per_item", true)
   end
   if rules[name] then
      rules[name](y, ...)
   elseif rawequal(y, a) and name:byte(-1) == ("_"):byte() then
      rawset(y, "_terms", nil) -- written in place
   end
end

--- How many calls are watching. Coroutines may end theirs in any order.
local watchers = 0

---@param ... any what pcall returned
---@return any ...
local function stop_watching(...)
   watchers = watchers - 1
   invoke.listener = watchers > 0 and listen or nil
   return errors.propagate(...)
end

--- Calls `fn(...)`, which computes a loss.
---@param fn function
---@param ... any
---@return any ...
function loss_terms.watching(fn, ...)
   watchers, invoke.listener = watchers + 1, listen
   return stop_watching(pcall(fn, ...))
end
jit.off(loss_terms.watching) -- a trace would keep the script's closure alive, and the model that it holds

-- The result -----------------------------------------------------------------------------------

---@param note grain.TermNote
---@return number|grain.Tensor
local function count_of(note)
   if not note.labels then
      local count = note.count --[[@as any]]
      return is_tensor(count) and count:reshape({}) or count
   end
   local counted = note.labels:ne(note.ignore_index)
   if not note.weight then
      return counted:sum()
   end
   -- A bad label is for the loss to report.
   local classes = note.labels:to("int64"):clamp(0, note.weight:numel() - 1):flatten()
   return (note.weight:detach():to("float64"):index_select(1, classes) * counted:flatten()):sum()
end

---@param a grain.TermNote
---@param b grain.TermNote
---@return boolean
local function share_denominator(a, b)
   return a.count == b.count
      and a.labels == b.labels
      and a.weight == b.weight
      and a.ignore_index == b.ignore_index
end

---@class grain.Term
---@field value? grain.Tensor
---@field count number|grain.Tensor a scalar
---@field slot integer the same for this term in each batch; loss_terms.MOST for the mean over the samples

--- The terms of a loss that `watching` saw computed. There are none if it is a loss op's plain sum, which
--- batches just add up.
---@param loss grain.Tensor
---@param samples integer
---@return grain.Term[]
function loss_terms.of(loss, samples)
   local notes, kinds, values = notes_on(loss) or { { value = loss } }, {}, {}
   if notes[1].sum_of == "losses" and not notes[1].is_scaled then
      return {}
   end
   for _, note in ipairs(notes) do
      local is_known, slot = (note.count or note.labels) and (note.rows or samples) == samples, 1
      while
         is_known
         and kinds[slot]
         and slot < loss_terms.MOST
         and not share_denominator(kinds[slot], note)
      do
         slot = slot + 1
      end
      slot = is_known and slot or loss_terms.MOST
      kinds[slot], values[slot] = note, values[slot] and values[slot] + note.value or note.value
   end
   local terms = {}
   for slot = 1, loss_terms.MOST do
      if values[slot] then
         local count = slot < loss_terms.MOST and count_of(kinds[slot]) or samples
         terms[#terms + 1] = { value = values[slot], count = count, slot = slot }
      end
   end
   terms[1].value = terms[2] and terms[1].value or loss
   return terms
end

return loss_terms
