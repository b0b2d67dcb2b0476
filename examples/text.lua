-- What char_lstm.lua and gpt.lua share: reading a text, training on it, and sampling.

local grain = require "grain"

local text = {}

--- Reads the command line, and the text that it names. The last tenth of that is held out.
function text.open(model_name, default_steps, context)
   local options = grain.options({
      ("Trains %s to predict the next character of a text."):format(model_name),
      file = { required = true, position = 1, help = "the text" },
      encoding = { help = "the text's, if it is not UTF-8" },
      steps = { default = default_steps, type = "integer", min = 1, position = 2, help = "updates to make" },
   })
   local content = grain.data.read_text(options.file, { encoding = options.encoding })
   local vocabulary = grain.data.Vocabulary(content)
   local ids = vocabulary:encode(content)
   local held_out = math.floor(ids:numel() / 10)
   if held_out <= context then
      error(("%s is too short: it needs %d characters"):format(options.file, 10 * (context + 1)), 0)
   end
   return {
      vocabulary = vocabulary,
      train = ids:narrow(1, 1, ids:numel() - held_out),
      validation = ids:narrow(1, -held_out, held_out),
      steps = options.steps,
      context = context,
   }
end

--- The windows of `ids` that start at `starts`, and for each the characters that come next.
function text.windows(ids, starts, length)
   local places = starts:unsqueeze(2) + grain.arange(length)
   return ids[places], ids[places + 1]
end

local function loss_of(logits, targets)
   return grain.cross_entropy(logits:flatten(1, 2), targets:flatten())
end

--- The mean loss over the held-out text, cut into windows that each start with no context.
local function validation_loss(model, corpus)
   local context, total = corpus.context, 0
   local count = math.floor((corpus.validation:numel() - 1) / context)
   for first = 0, count - 1, 64 do
      local starts = grain.arange(first, math.min(first + 64, count)) * context
      local x, y = text.windows(corpus.validation, starts, context)
      total = total + loss_of(model(x), y):item() * starts:numel()
   end
   return total / count
end

--- `predict(step)` gives a batch's logits and targets. Leaves the model in evaluation mode.
function text.train(model, corpus, lr, predict)
   local steps = corpus.steps
   local optimizer = grain.optim.AdamW(model, { lr = lr, betas = { 0.9, 0.99 } })
   local schedule = grain.optim.CosineAnnealingLR(optimizer, steps, { warmup = math.floor(steps / 20) })
   for step = 1, steps do
      model:train()
      optimizer:zero_grad()
      local loss = loss_of(predict(step))
      loss:backward()
      grain.optim.clip_grad_norm(model, 1)
      optimizer:step()
      schedule:step()
      if step % math.ceil(steps / 4) == 0 or step == steps then
         local held_out = grain.no_grad(validation_loss, model:eval(), corpus)
         print(("step %d: loss %.3f, validation loss %.3f"):format(step, loss:item(), held_out))
         io.flush()
      end
   end
end

--- Prints a text that the model makes up. `advance(ids)` gives logits that end with those for the
--- character after the list of ids, which grows by one between calls.
function text.sample(corpus, length, advance)
   local ids = { corpus.train:item(1) }
   for i = 2, length do
      local logits = grain.no_grad(advance, ids)[{ 1, -1 }]
      ids[i] = (logits / 0.8):softmax():multinomial(1):item()
   end
   print("sample:\n" .. grain.data.printable(corpus.vocabulary:decode(ids)))
end

return text
