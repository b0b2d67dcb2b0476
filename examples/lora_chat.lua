-- Teaches a chat model new answers with LoRA. `grain run MODEL --adapter FOLDER` then chats with it.
--
-- Each line of the file is a conversation:
--    {"messages": [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Squawk!"}]}

local grain = require "grain"
local data, models, optim = grain.data, grain.models, grain.optim

local options = grain.options({
   "Trains a LoRA adapter on a file of conversations.",
   file = { position = 1, required = true, help = "JSON Lines, each with a list of messages" },
   model = { default = "HuggingFaceTB/SmolLM2-135M-Instruct", help = "a name on the hub, or a folder" },
   steps = { default = 60, type = "integer", min = 1 },
   batch_size = { default = 4, type = "integer", min = 1 },
   max_length = { default = 512, type = "integer", min = 2, help = "the tokens to keep of each" },
   rank = { default = 8, type = "integer", min = 1 },
   lr = { default = 5e-4, min = 0 },
   output = { default = "adapter", help = "the folder for the adapter" },
})

-- Only the assistant's tokens count towards the loss. The others get the label -100.
local tokenizer, samples = models.tokenizer(options.model), {}
for i, chat in ipairs(data.read_json_lines(options.file)) do
   local ok, ids, is_answer = pcall(function()
      return tokenizer:chat(chat.messages, { assistant_mask = true, max_length = options.max_length })
   end)
   if not ok then
      error(("conversation %d: %s"):format(i, ids), 0)
   elseif is_answer:sum():item() == 0 then
      error(("conversation %d has no answer in its first %d tokens"):format(i, options.max_length), 0)
   end
   samples[i] = { ids = ids, labels = grain.where(is_answer:eq(1), ids, -100) }
end
assert(samples[1], "the file has no conversations")

local function collate(batch)
   local rows, labels = {}, {}
   for i, sample in ipairs(batch) do
      rows[i], labels[i] = sample.ids, sample.labels
   end
   local ids, mask = grain.pad_sequence(rows)
   return ids, mask, (grain.pad_sequence(labels, { padding_value = -100 }))
end

grain.seed(1)
local model =
   grain.lora(models.from_pretrained(options.model), { rank = options.rank, alpha = 2 * options.rank })
local optimizer = optim.AdamW(model, { lr = options.lr })
local history = grain.fit(model, {
   data = data.loader(samples, { batch_size = options.batch_size, shuffle = true, collate = collate }),
   step = function(ids, mask, labels)
      return model:loss(ids, { mask = mask, labels = labels })
   end,
   optimizer = optimizer,
   schedule = optim.CosineAnnealingLR(optimizer, options.steps, { warmup = math.floor(options.steps / 10) }),
   clip_norm = 1,
   max_steps = options.steps,
})

models.save_adapter(model, options.output)
print(
   ("loss %.3f, from %.3f; the adapter is in %s"):format(
      history[#history].loss,
      history[1].loss,
      options.output
   )
)
