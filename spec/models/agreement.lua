-- Comparing a model with the results that families.py wrote for it.

local entries = require "grain.core.entries"
local grain = require "grain"

local agreement = {}

agreement.SEARCHES = {
   greedy = {},
   penalised = { repetition_penalty = 1.5, no_repeat_ngram_size = 2, min_new_tokens = 3 },
   beams = { num_beams = 3 },
   short_beams = { num_beams = 2, length_penalty = 0.3, early_stopping = true },
}

--- The results of each model, by its name.
function agreement.read(path)
   local cases = {}
   for key, x in entries(grain.load(path)) do
      local name, field = key:match("(.*):(.*)")
      cases[name] = cases[name] or {}
      cases[name][field] = x
   end
   return cases
end

function agreement.options(case)
   return { mask = case.mask, type_ids = case.type_ids, decoder_ids = case.decoder_ids }
end

function agreement.loss(model, case)
   return model:loss(case.input, { mask = case.mask, type_ids = case.type_ids, labels = case.labels })
end

--- The largest difference from transformers' output, at the real tokens.
function agreement.gap(model, case, call)
   local output = grain.no_grad(
      call or model,
      case.input,
      case.mask and agreement.options(case) or case.decoder_ids and { decoder_ids = case.decoder_ids } or nil
   )
   assert(table.concat(output.shape, "x") == table.concat(case.output.shape, "x"), "the shapes differ")
   local gaps = (output - case.output):abs()
   if output.ndim == 3 and case.mask and not case.decoder_ids then
      gaps = gaps:masked_fill(case.mask:eq(0):unsqueeze(3), 0)
   end
   return gaps:max():item()
end

--- The tokens that transformers generates for each row alone, and those that grain does for the padded batch.
function agreement.tokens(model, case, search, compile)
   local options = { mask = case.mask, max_new_tokens = 11, compile = compile }
   for name, value in entries(agreement.SEARCHES[search]) do
      options[name] = value
   end
   local generated, wanted, found = model:generate(case.input, options):totable(), {}, {}
   local skipped = case.decoder_ids and 0 or case.input:size(2)
   for i, row in ipairs(case[search]:totable()) do
      wanted[i], found[i] = {}, {}
      for j, id in ipairs(row) do
         wanted[i][j], found[i][j] = id >= 0 and id or nil, id >= 0 and generated[i][skipped + j] or nil
      end
   end
   return wanted, found
end

return agreement
