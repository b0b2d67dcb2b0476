-- A model that computes its own loss on padded batches with named fields, and sentences to train it on.

local grain = require "grain"

local Tagger = grain.Chain:extend("Tagger")

function Tagger:init()
   self.embed, self.hidden = grain.chain.Embedding(10, 4), grain.chain.Linear(4, 6)
   self.head = grain.chain.Linear(6, 10)
end

function Tagger:forward(ids, options)
   local hidden = grain.recompute(function(x)
      return self.hidden(x):tanh()
   end, self.embed(ids))
   return self.head(hidden * options.mask:unsqueeze(-1))
end

function Tagger:loss(ids, options)
   return grain.cross_entropy(self(ids, options):flatten(1, 2), options.labels:flatten())
end

local SENTENCES = {}
for i = 1, 21 do
   SENTENCES[i] = {}
   for j = 1, 1 + i * 5 % 9 do
      SENTENCES[i][j] = (i + j * j) % 10
   end
end

local function collate(sentences)
   local ids, mask = grain.pad_sequence(sentences, { multiple_of = 4 })
   return { ids = ids, mask = mask, labels = grain.where(mask, (ids + 1) % 10, -100) }
end

--- A new model, and the options of `fit` for a loader with these further options.
return function(loading)
   local model, merge = Tagger(), require("grain.core.check").merge
   return model,
      {
         data = grain.data.loader(SENTENCES, merge({ collate = collate, group_by_length = true }, loading)),
         step = function(batch)
            return model:loss(batch.ids, { mask = batch.mask, labels = batch.labels })
         end,
         optimizer = grain.optim.SGD(model, { lr = 0.5 }),
         progress = false,
      }
end
