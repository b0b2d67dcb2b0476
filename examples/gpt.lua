-- Trains a small GPT to predict the next character of a text, and prints a sample.

local grain = require "grain"
local text = dofile(arg[0]:match("^(.-)[^/]*$") .. "text.lua")
local chain = grain.chain

local BATCH, CONTEXT, WIDTH, HEADS, LAYERS = 32, 32, 96, 4, 2

local GPT = grain.Chain:extend("GPT")

function GPT:init(characters)
   self.tokens = chain.Embedding(characters, WIDTH)
   self.positions = chain.Embedding(CONTEXT, WIDTH)
   grain.init.normal(self.tokens.weight, 0, 0.2)
   grain.init.normal(self.positions.weight, 0, 0.2)
   self.blocks = {}
   for i = 1, LAYERS do
      self.blocks[i] = chain.TransformerBlock(WIDTH, HEADS, { causal = true })
   end
   self.norm = chain.LayerNorm(WIDTH)
   self.head = chain.Linear(WIDTH, characters)
end

--- With `caches`, a table for each block, the ids follow those that the caches have seen.
function GPT:forward(ids, caches)
   local seen = caches and caches[1].keys and caches[1].keys:size(-2) or 0
   local x = self.tokens(ids) + self.positions(grain.arange(seen, seen + ids:size(2)))
   for i, block in ipairs(self.blocks) do
      x = block(x, { cache = caches and caches[i] })
   end
   return self.head(self.norm(x))
end

grain.seed(1)
local corpus = text.open("a small GPT", 2400, CONTEXT)
local model = GPT(corpus.vocabulary:size())
print(model)

text.train(model, corpus, 0.006, function()
   local starts = grain.randint(0, corpus.train:numel() - CONTEXT, { BATCH })
   local x, y = text.windows(corpus.train, starts, CONTEXT)
   return model(x), y
end)

-- Each new character costs one position. When the positions run out, start again from the last half.
local caches
text.sample(corpus, 400, function(ids)
   local first = #ids
   if not caches or caches[1].keys:size(-2) == CONTEXT then
      caches, first = {}, math.max(1, #ids - CONTEXT / 2)
      for i = 1, LAYERS do
         caches[i] = {}
      end
   end
   return model(grain.tensor({ { unpack(ids, first) } }), caches)
end)
