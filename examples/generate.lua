-- Continues a text with a pretrained GPT-2, printing each token as it comes.

local grain = require "grain"

local options = grain.options({
   "Continues a text with a pretrained GPT-2.",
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
local model = grain.models.from_pretrained(options.model)
local tokenizer = grain.models.tokenizer(options.model)
if options.weights then
   model:load(options.weights)
end

-- A character may be split between tokens, so one that ends a token waits for the next.
local waiting = ""

io.write(options.prompt)
model:generate(tokenizer:encode(options.prompt), {
   max_new_tokens = options.tokens,
   temperature = options.temperature,
   top_k = options.top_k,
   top_p = options.top_p,
   on_token = function(id)
      local text = waiting .. tokenizer:decode(id)
      waiting = text:match("[\194-\244][\128-\191]*$") or ""
      io.write(grain.data.printable(text:sub(1, #text - #waiting)))
      io.flush()
   end,
})
print(grain.data.printable(waiting))
