-- What the tasks share: taking one input or a list of them, and running the model on them in batches.

local autograd = require "grain.autograd.autograd"
local check = require "grain.core.check"
local errors = require "grain.core.errors"
local members = require "grain.chain.members"
local scopes = require "grain.tensor.scope"

jit.off(true, true) -- a trace would keep this module's closures alive, and the tensors that they hold

local batches = {}

batches.TEXTS = check.list("a string, or a list of strings", check.string().test, 0, true)()

--- The inputs as a list, and whether there was only one, outside a list.
---@param pipeline grain.Pipeline
---@param input any
---@param rule grain.Rule
---@return any[], boolean
function batches.listed(pipeline, input, rule)
   local is_single = not check.is_plain(check.argument(pipeline.task, "input", input, rule))
   return is_single and { input } or input, is_single
end

--- One of the model's weights, which has its dtype and its device.
---@param pipeline grain.Pipeline
---@return grain.Tensor
function batches.weight(pipeline)
   return (assert(members.first_tensor(pipeline.model)))
end

--- The name of a class, as transformers gives it.
---@param pipeline grain.Pipeline
---@param id integer from 0
---@return string
function batches.label(pipeline, id)
   return pipeline.model.labels and pipeline.model.labels[id + 1] or "LABEL_" .. id
end

--- The most tokens that both the model and its tokenizer take.
---@param pipeline grain.Pipeline
---@return number
function batches.most_tokens(pipeline)
   return math.min(pipeline.tokenizer.model_max_length, pipeline.model.max_length or math.huge)
end

--- Calls `fn` in eval mode, without gradients, and frees its temporaries.
---@param pipeline grain.Pipeline
---@param fn function
---@return any ...
function batches.inferring(pipeline, fn)
   return members.in_eval_mode(pipeline.model, autograd.no_grad, scopes.strict, fn)
end

--- The items at some positions of a list.
---@param list any[]
---@param places integer[]
---@return any[]
function batches.pick(list, places)
   local picked = {}
   for i, place in ipairs(places) do
      picked[i] = list[place]
   end
   return picked
end

--- The positions of each batch's inputs. Strings go longest first, so that a batch has little padding.
---@param inputs any[]
---@param size integer
---@return integer[][]
function batches.split(inputs, size)
   local order, lengths, groups = {}, {}, {}
   for i, input in ipairs(inputs) do
      order[i], lengths[i] = i, type(input) == "string" and #input or 0
   end
   table.sort(order, function(a, b)
      return lengths[a] > lengths[b] or (lengths[a] == lengths[b] and a < b)
   end)
   for first = 1, #order, size do
      groups[#groups + 1] = table.move(order, first, math.min(first + size - 1, #order), 1, {})
   end
   return groups
end

--- A result for each input, in their order. `fn` gives those of one batch, from the positions of its inputs.
---@param pipeline grain.Pipeline
---@param inputs any[]
---@param size integer
---@param fn fun(places: integer[]): any[]
---@return any[]
function batches.map(pipeline, inputs, size, fn)
   local results = {}
   for _, places in ipairs(batches.split(inputs, size)) do
      local found = batches.inferring(pipeline, function()
         return fn(places)
      end)
      for i, place in ipairs(places) do
         results[place] = found[i]
      end
   end
   return results
end

--- The model's output for a batch of ids, in float32.
---@param pipeline grain.Pipeline
---@param ids grain.Tensor
---@param mask grain.Tensor?
---@param type_ids grain.Tensor
---@return grain.Tensor
function batches.forward(pipeline, ids, mask, type_ids)
   local has_types = (pipeline.model.config.type_vocab_size or 0) > 1
   local options = { mask = mask, type_ids = has_types and type_ids or nil }
   return (pipeline.model(ids:to(batches.weight(pipeline).device), options):to("float32"))
end

--- As `tokenizer:batch`, for the texts at some positions. The padding is on the right, where it does not move
--- an encoder's positions.
---@param pipeline grain.Pipeline
---@param texts string[]
---@param places integer[]
---@param options table
---@return grain.Tensor ids, grain.Tensor mask, grain.Tensor type_ids, grain.Tensor? offsets
function batches.encode(pipeline, texts, places, options)
   local tokenizer = pipeline.tokenizer
   local ok, ids, mask, type_ids, offsets = pcall(
      tokenizer.batch,
      tokenizer,
      batches.pick(texts, places),
      check.merge({ padding_side = "right" }, options)
   )
   if not ok then -- its message counts the texts within the batch
      local row, reason = errors.reason(ids):match("^batch: text (%d+)(.*)")
      errors.propagate(row ~= nil, ids)
      errors.raise("%s: text %d%s", pipeline.task, places[tonumber(row)], reason)
   end
   local limit = pipeline.model.max_length or math.huge
   for row, count in ipairs(mask:sum(2):totable()) do
      if count == 0 or count > limit then
         local fault = count == 0 and "no tokens"
            or ("%d tokens, but the model takes %d"):format(count, limit)
         errors.raise("%s: text %d has %s", pipeline.task, places[row], fault)
      end
   end
   return ids, mask, type_ids, offsets
end

return batches
