-- Tracking the ops that compute a loss, to learn the denominator of each of its terms.
--
-- The loss may be any function of the script's. As each mean or sum runs, its result is tagged as a term, and
-- sums and multiples of tagged tensors keep the tags. Each tensor is also tagged with whether it has an
-- element per batch item, since a sum over items is weighted differently from one over weights or classes.

local check = require "grain.core.check"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"
local invoke = require "grain.ffi.invoke"
local modes = require "grain.ffi.modes"
local ops = require "grain.tensor.ops"
local scopes = require "grain.tensor.scope"
local temporaries = require "grain.tensor.temporaries"
local upcalls = require "grain.core.upcalls"

local is_tensor = handles.is_tensor

local loss_tracker = {}

local USUAL_IGNORE_INDEX = -100

--- One term of a scalar loss. With no field but `value`, it is a mean over the samples.
---@class grain.TrackedTerm
---@field value grain.Tensor
---@field count? number|grain.Tensor its denominator...
---@field labels? grain.Tensor ...or else the labels that count, each by its class's weight
---@field weight? grain.Tensor
---@field ignore_index? number
---@field source? any terms with the same one have the same denominator in every batch
---@field sum_over? "items"|"unknown" it has not been divided

---@param x any
---@return grain.TrackedTerm[]?
local function terms_of(x)
   return is_tensor(x) and rawget(x, "_terms") or nil
end
loss_tracker.on = terms_of

---@param x grain.Tensor
---@param tag table
local function annotate(x, tag)
   tag.value = x
   rawset(x, "_terms", { tag })
end

-- Items ----------------------------------------------------------------------------------------

--- PER_ITEM: a tensor has an element or row for each batch item. AVERAGED: the same, divided by their number.
local PER_ITEM, AVERAGED = 1, 2

---@param x any a tensor, or a list of them
---@return integer level, any tensor
local function items_of(x)
   x = check.is_plain(x) and x[1] or x
   return is_tensor(x) and rawget(x, "_items") or 0, x
end

---@param axes any
---@param x grain.Tensor
---@return boolean
local function includes_first_axis(axes, x)
   for _, axis in ipairs(type(axes) == "table" and axes or { axes }) do
      if axis == 1 or axis == -x.ndim then
         return true
      end
   end
   return false
end

--- A result stays per-item if it keeps the first axis, or all the elements.
---@param name string
---@param y grain.Tensor
---@param a any
---@param b any
local function propagate_items(name, y, a, b)
   local level, x = items_of(a)
   if items_of(b) > level then
      level, x = items_of(b)
   end
   if level == 0 or y.ndim == 0 or ((name == "mean" or name == "sum") and includes_first_axis(b, x)) then
      return
   end
   local is_selection = name == "index_by" or name == "index_by_all" or name == "masked_select"
   if is_selection or y:size(1) == x:size(1) or y:numel() == x:numel() then
      local is_average = name == "div" and (is_tensor(b) and b.ndim == 0 or b == y:size(1) or b == y:numel())
      rawset(y, "_items", is_average and AVERAGED or level)
   end
end

-- Means and sums -------------------------------------------------------------------------------

--- For each op, the function that tags its one-element result `y`.
---@type table<string, fun(y: grain.Tensor, ...: any)>
local rules = {}

---@param names string
---@param describe fun(options: table, ...: any): table the tag for a mean
local function define_losses(names, describe)
   for name in names:gmatch("%S+") do
      rules[name] = function(y, ...)
         local last = select(select("#", ...), ...)
         local options = check.is_plain(last) and last or {}
         if options.reduction == "sum" then
            annotate(y, { sum_over = "items" })
         elseif options.reduction ~= "none" then
            annotate(y, is_tensor((...)) and describe(options, ...) or {})
         end
      end
   end
end

define_losses(
   "mse_loss l1_loss huber_loss smooth_l1_loss binary_cross_entropy binary_cross_entropy_with_logits kl_div "
      .. "hinge_embedding_loss margin_ranking_loss poisson_nll_loss gaussian_nll_loss",
   function(options, x)
      if options.reduction == "batchmean" then
         return { count = x.shape[1] }
      end
      return { count = x:numel(), source = x }
   end
)

define_losses("cosine_embedding_loss multi_margin_loss triplet_margin_loss", function(options, x)
   return { count = x:numel() / x:size(options.axis or -1) }
end)

define_losses("ctc_loss", function()
   return {}
end)

--- The tag for a mean over the labels that count.
---@param options table
---@param labels grain.Tensor
---@param weight grain.Tensor? of each class
---@return table
local function over_labels(options, labels, weight)
   return {
      labels = labels,
      weight = weight,
      ignore_index = options.ignore_index or USUAL_IGNORE_INDEX,
      source = rawget(labels, "_reshaped_from") or labels,
   }
end

define_losses("cross_entropy nll_loss", function(options, scores, labels, weight)
   labels = is_tensor(labels) and labels or options.labels
   if labels.ndim == scores.ndim then -- probabilities
      return { count = scores:numel() / scores:size(options.axis or -1) }
   end
   return over_labels(options, labels, is_tensor(weight) and weight or options.weight)
end)

define_losses("linear_cross_entropy", function(options, _, _, labels)
   return over_labels(options, is_tensor(labels) and labels or options.labels)
end)

--- If `x` is a stack of losses, their sum, which keeps their tags.
---@param x any
---@return grain.Tensor?
local function total_of_stack(x)
   local total
   for _, part in ipairs(is_tensor(x) and rawget(x, "_stacked") or {}) do
      total = total and total + part or part
   end
   return total
end

--- `y` has the value of `x`, and so its terms.
function rules.clone(y, x)
   local tags = terms_of(x)
   if tags and not rawequal(x, y) then
      rawset(y, "_terms", tags[2] and tags or { check.merge(tags[1], { value = y }) })
   end
end
rules.to, rules.reshape, rules.view, rules.squeeze = rules.clone, rules.clone, rules.clone, rules.clone

--- `x` is what the op's `forward` returned. Several terms would be outside the graph, so they count as one.
function rules.custom_result(y, x)
   if not (terms_of(x) or {})[2] then
      rules.clone(y, x)
   end
end

function rules.mean(y, x, axes)
   local total = total_of_stack(x)
   if total or terms_of(x) then
      rules.clone(y, total and total / x:numel() or x)
   elseif items_of(x) == PER_ITEM and (y.ndim == 0 or includes_first_axis(axes, x)) then
      annotate(y, { count = x:numel(), source = x })
   end
end

function rules.sum(y, x, axes)
   local total = total_of_stack(x) or (terms_of(x) and x)
   if total then
      rules.clone(y, total)
   elseif items_of(x) ~= AVERAGED and (y.ndim == 0 or includes_first_axis(axes, x)) then
      annotate(y, { sum_over = items_of(x) == PER_ITEM and "items" or "unknown" })
   end
end

--- A denominator is often clamped to avoid 0. Its value before clamping is the true count.
function rules.clamp(y, x, least, most)
   rawset(y, "_unclamped", most == nil and type(least) == "number" and least <= 1 and x or nil)
end
rules.maximum = rules.clamp

-- Arithmetic on those --------------------------------------------------------------------------

--- Tags `y` as a linear function of `x`.
---@param y grain.Tensor
---@param x any
---@param apply fun(term: grain.Tensor): grain.Tensor
local function scale(y, x, apply)
   local tags, scaled = terms_of(x), {}
   for i, tag in ipairs(tags or {}) do
      scaled[i] = check.merge(tag, { value = tags and tags[2] and apply(tag.value) or y })
   end
   rawset(y, "_terms", tags and scaled)
end

function rules.neg(y, x)
   scale(y, x, ops.neg)
end

function rules.mul(y, a, b)
   local factor = terms_of(a) and b or a
   scale(y, not terms_of(factor) and (terms_of(a) and a or b), function(term)
      return term * factor
   end)
end

--- Whether all of a tensor's terms are sums, and whether one is over the batch's items.
---@param x any
---@return boolean, boolean
local function is_sum(x)
   local all, over_items = terms_of(x) ~= nil, false
   for _, tag in ipairs(terms_of(x) or {}) do
      all, over_items = all and tag.sum_over ~= nil, over_items or tag.sum_over == "items"
   end
   return all, over_items
end

--- A sum that is divided is a mean, and the divisor is its count.
function rules.div(y, x, divisor)
   local all_sums, has_sum_over_items = is_sum(x)
   local is_count = is_tensor(divisor) and not divisor.requires_grad
   if all_sums and (is_count or (has_sum_over_items and type(divisor) == "number")) then
      annotate(y, {
         count = is_count and rawget(divisor, "_unclamped") or divisor,
         source = is_count and divisor or nil,
      })
   else
      scale(y, not (has_sum_over_items or (terms_of(divisor) and not is_count)) and x, function(term)
         return term / divisor
      end)
   end
end

---@param y grain.Tensor
---@param a any
---@param b any
---@param sign fun(term: grain.Tensor): grain.Tensor for the terms of `b`
local function join(y, a, b, sign)
   if b == 0 or (a == 0 and sign == ops.clone) then
      return rules.clone(y, b == 0 and a or b)
   end
   local joined = {}
   for side, x in ipairs((terms_of(a) or terms_of(b)) and { a, b } or {}) do
      for _, tag in ipairs(terms_of(x) or { { value = is_tensor(x) and x or ops.full_like(y, x) } }) do
         joined[#joined + 1] = check.merge(tag, { value = side == 2 and sign(tag.value) or tag.value })
      end
   end
   rawset(y, "_terms", joined[1] and joined)
end

for name, sign in entries({ add = ops.clone, sub = ops.neg }) do
   rules[name] = function(y, a, b, options)
      if options == nil then
         join(y, a, b, sign)
      end
   end
   -- An in-place op has overwritten the old value, so that is recomputed.
   rules[name .. "_"] = function(y, _, b, options)
      local tags = terms_of(y)
      rawset(y, "_terms", nil)
      if options == nil and (tags or terms_of(b)) and not rawequal(y, b) then
         local old = y - (is_tensor(b) and sign(b) or (name == "add" and b or -b))
         rawset(old, "_terms", tags and (tags[2] and tags or { check.merge(tags[1], { value = old }) }))
         join(y, old, b, sign)
      end
   end
end
rules.mul_, rules.div_, rules.neg_ = rules.mul, rules.div, rules.neg

-- Watching -------------------------------------------------------------------------------------

local RESHAPES = { flatten = true, reshape = true, view = true }

---@param name string
---@param y grain.Tensor?
---@param ... any
local function listen(name, y, ...)
   local a, b = ...
   if not y then
      return
   end
   propagate_items(name, y, a, b)
   if rules[name] and y:numel() == 1 then
      rules[name](y, ...)
      temporaries.spare(rawequal(y, a) and y or nil) -- an older tensor may now have new ones among its tags
   elseif name == "stack" and check.is_plain(a) and #a == y:numel() then
      rawset(y, "_stacked", check.merge(a))
   elseif RESHAPES[name] and is_tensor(a) and not a.dtype:find("float") then
      rawset(y, "_reshaped_from", rawget(a, "_reshaped_from") or a)
   elseif rawequal(y, a) and name:byte(-1) == ("_"):byte() then
      rawset(y, "_terms", nil) -- written in place
   end
end

--- How many calls are being tracked. Coroutines may end theirs in any order.
local trackers = 0

---@param ... any what pcall returned
---@return any ...
local function stop_tracking(...)
   trackers = trackers - 1
   invoke.listener = trackers > 0 and listen or nil
   return errors.propagate(...)
end

--- Calls `fn(...)`, and tracks its ops. A replayed plan calls no ops, so compiled functions run eagerly
--- meanwhile.
---@param fn function
---@param ... any
---@return any ...
local function tracking(fn, ...)
   trackers, invoke.listener = trackers + 1, listen
   return stop_tracking(modes.try("eager", true, fn, ...))
end
jit.off(tracking) -- a JIT trace would keep the script's closure alive, and the model that it holds

--- The tags that decide which ops the rules call.
local DECIDING_TAGS = { "_items", "_terms", "_stacked" }

--- The rules call ops of their own, which the second run of a recomputed block must call too.
function upcalls.listen_again(inputs)
   local tags = {}
   for i, x in ipairs(inputs) do
      tags[i] = {}
      for _, key in ipairs(DECIDING_TAGS) do
         tags[i][key] = rawget(x, key)
      end
   end
   scopes.holders[tags] = true
   return function(stand_ins, fn)
      for i, x in ipairs(stand_ins) do
         for key, tag in entries(tags[i]) do
            rawset(x, key, tag)
         end
      end
      return tracking(fn)
   end
end
jit.off(upcalls.listen_again, true)

--- Calls `fn` on the fields of a batch, and tracks its ops.
---@param fn function
---@param batch any[]
---@return any ...
function loss_tracker.track(fn, batch)
   for _, field in ipairs(batch) do
      for _, x in entries(check.is_plain(field) and not field[1] and field or { field }) do
         if is_tensor(x) and x.ndim > 0 then
            rawset(x, "_items", PER_ITEM)
         end
      end
   end
   return tracking(fn, unpack(batch))
end
jit.off(loss_tracker.track)

return loss_tracker
