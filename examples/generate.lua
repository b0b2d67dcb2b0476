-- Continues a text with a pretrained language model, printing each token as it comes.

local grain = require "grain"

local options = grain.options({
   "Continues a text with a pretrained language model.",
   prompt = { position = 1, default = "Once upon a time" },
   model = { default = "distilbert/distilgpt2", help = "a name on the hub, or a folder" },
   weights = { help = "a file that finetune_gpt2.lua wrote" },
   tokens = { default = 50, type = "integer", min = 1, help = "the most to add" },
   temperature = { default = 0.8, min = 0, help = "0 always takes the likeliest token" },
   top_k = { default = 50, type = "integer", min = 1 },
   top_p = { default = 0.95, min = 0, max = 1 },
   seed = { default = 1, type = "integer" },
})

grain.seed(options.seed)
local continue = grain.models.pipeline(options.model, { task = "text_generation" })
if options.weights then
   continue.model:load(options.weights)
end

io.write(options.prompt)
continue(options.prompt, {
   max_new_tokens = options.tokens,
   temperature = options.temperature,
   top_k = options.top_k,
   top_p = options.top_p,
   on_text = function(text)
      io.write((text:gsub("[^\n]+", grain.data.printable)))
      io.flush()
   end,
})
print()
