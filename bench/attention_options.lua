-- Attention as published models use it, and RoPE, against PyTorch. The inputs are views of
-- batch x time x heads x width. PyTorch gets the nearest thing that it offers: a slice of a cache for
-- `key_length`, a padded batch for `offsets`, and a mask for `window`.
-- Usage: grain attention_options.lua [PART OF A NAME...]

package.path = arg[0]:gsub("[^/]*$", "?.lua;", 1) .. package.path
local contender = require "lib.contender"
local grain = require "grain"
local report = require "lib.report"

local ROUNDS, TURN, CAPACITY = 5, 0.03, 4096

--- A name; the batch, heads, key heads, queries, keys and width; and words for the options.
-- stylua: ignore
local CASES = {
   { "SmolLM2 decoding", "1 9 3 1 128 64", "cache" },
   { "SmolLM2 decoding", "1 9 3 1 2048 64", "cache" },
   { "SmolLM2 decoding", "1 9 3 1 2048 64", "cache float16" },
   { "SmolLM2 prefill", "1 9 3 128 128 64", "causal" },
   { "SmolLM2 prefill", "1 9 3 512 512 64", "causal" },
   { "SmolLM2 training", "2 9 3 512 512 64", "causal backward" },
   { "Sliding window", "1 9 3 2048 2048 64", "window" },
   { "MiniLM", "32 12 12 64 64 32", "" },
   { "MiniLM", "32 12 12 64 64 32", "padding" },
   { "MiniLM", "32 12 12 64 64 32", "packed" },
   { "BERT training", "8 12 12 128 128 64", "padding dropout backward" },
   { "T5 training", "4 8 8 256 256 64", "padding bias backward" },
   { "Whisper's encoder", "1 6 6 1500 1500 64", "" },
   { "RoPE", "1 9 3 512 512 64", "rope" },
}

--- From a quarter of the keys up to all of them, in even steps.
---@param batch integer
---@param keys integer
---@return grain.Tensor
local function lengths_of(batch, keys)
   return (keys / 4 + grain.arange(batch) * (keys * 3 / 4) / math.max(batch - 1, 1)):to("int64")
end

---@param sizes string
---@param words string
---@return function
local function load_case(sizes, words)
   local batch, heads, key_heads, queries, keys, width = loadstring("return " .. sizes:gsub(" ", ","))()
   local function has(word)
      return words:find(word, 1, true) ~= nil
   end
   local options = { causal = has("causal"), dropout = has("dropout") and 0.1 or 0 }
   options.window = has("window") and 256 or nil
   local lengths = lengths_of(batch, keys)
   if has("padding") then
      options.mask = grain.arange(keys):lt(lengths:view(batch, 1, 1, 1))
   elseif has("packed") then
      options.offsets = lengths:cumsum(1):pad({ 1, 0 })
      batch, queries, keys = 1, lengths:sum():item(), lengths:sum():item()
   end
   local function heads_of(count, length)
      return grain.randn({ batch, length, count, width }):transpose(2, 3):detach()
   end
   local q, k, v = heads_of(heads, queries), heads_of(key_heads, keys), heads_of(key_heads, keys)
   if has("cache") then
      k = grain.randn(batch, key_heads, CAPACITY, width):to(has("float16") and "float16" or "float32")
      v, options.key_length = k:clone(), grain.tensor({ keys }, { dtype = "int64" })
   end
   options.bias = has("bias") and grain.randn(1, heads, queries, keys) or nil
   local leaves, backward = { q, k, v, options.bias }, has("backward") and { grad_outputs = q:clone() }
   for _, leaf in ipairs(backward and leaves or {}) do
      leaf.requires_grad = true
   end
   local positions, frequencies = grain.arange(queries), grain.rand(width / 2)
   return has("rope") and function()
      grain.rope(q, positions, frequencies)
   end or function()
      local y = grain.scaled_dot_product_attention(q, k, v, options)
      if backward then
         grain.grad(y, leaves, backward)
      end
   end
end

local torch = contender.start(contender.KEEP_MEMORY .. " .tools/torch/bin/python bench/attention_torch.py")
report.header(
   "case | batch, heads, key heads, queries, keys, width | options | grain, ms | PyTorch, ms | vs PyTorch"
)
for _, case in ipairs(CASES) do
   local name, sizes, words = unpack(case)
   if report.wanted(name) then
      torch:load(sizes, words .. " ")
      local run = load_case(sizes, words)
      local scoped = contender.here(function()
         grain.scope(run)
      end)
      local ours, theirs = contender.race({ scoped, torch }, ROUNDS, TURN)
      report.row(
         name,
         (sizes:gsub(" ", ", ")),
         words,
         report.milliseconds(ours),
         report.milliseconds(theirs),
         report.times(theirs / ours)
      )
   end
end
torch:close()
