-- Trains a language model further on a text. generate.lua then writes in its manner, given --weights.

local grain = require "grain"
local data, optim = grain.data, grain.optim

local options = grain.options({
   "Fine-tunes a pretrained language model on a text.",
   file = { position = 1, required = true, help = "a text in UTF-8" },
   model = { default = "distilbert/distilgpt2", help = "a name on the hub, or a folder" },
   steps = { default = 50, type = "integer", min = 1 },
   batch_size = { default = 4, type = "integer", min = 1 },
   context = { default = 64, type = "integer", min = 1, help = "the tokens in a sample" },
   lr = { default = 1e-4, min = 0 },
   output = { default = "finetuned_gpt2.h5", help = "where the weights go" },
   encoding = { help = "the text's, if it is not UTF-8" },
})
local steps, context = options.steps, options.context

local text = grain.data.read_text(options.file, { encoding = options.encoding })
local ids = grain.models.tokenizer(options.model):encode(text)

-- The last tenth of the text is held out.
local length, cut = ids:numel(), math.floor(0.9 * ids:numel())
if length - cut <= context then
   error(
      ("%s is too short: it has %d tokens and needs %d"):format(options.file, length, 10 * context + 10),
      0
   )
end

--- Batches of random windows on a range of the ids, each with the ids that come next.
local function windows(first, stop, batches)
   local places = grain.randint(first, stop - context, { batches * options.batch_size, 1 })
      + grain.arange(context)
   return data.loader({ ids[places], ids[places + 1] }, { batch_size = options.batch_size })
end

grain.seed(1)
local model, loss = grain.models.from_pretrained(options.model), grain.chain.CrossEntropy({ axis = 3 })
local held_out = windows(cut, length, 8)
local before = grain.evaluate(model, { data = held_out, loss = loss }).loss

local optimizer = optim.AdamW(model, { lr = options.lr })
local history = grain.fit(model, {
   data = windows(0, cut, steps),
   validation = held_out,
   loss = loss,
   optimizer = optimizer,
   schedule = optim.CosineAnnealingLR(optimizer, steps, { warmup = math.floor(steps / 10) }),
   clip_norm = 1,
})
model:save(options.output)
print(
   ("validation loss %.3f, from %.3f; the weights are in %s"):format(
      history[1].val_loss,
      before,
      options.output
   )
)
