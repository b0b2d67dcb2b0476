-- Teaches a pretrained encoder to classify texts, from a CSV file. `grain run FOLDER TEXT` then uses it.

local grain = require "grain"
local data, models, optim = grain.data, grain.models, grain.optim

local options = grain.options({
   "Fine-tunes a text classifier on a CSV file.",
   file = { position = 1, required = true, help = "a CSV file with a header" },
   text = { default = "text", help = "the column of texts" },
   label = { default = "label", help = "the column of classes" },
   model = { default = "distilbert/distilbert-base-uncased", help = "a name on the hub, or a folder" },
   epochs = { default = 3, type = "integer", min = 1 },
   batch_size = { default = 16, type = "integer", min = 1 },
   max_length = { default = 128, type = "integer", min = 3, help = "the tokens to keep of each text" },
   lr = { default = 5e-5, min = 0 },
   output = { default = "classifier", help = "the folder for the model" },
   encoding = { help = "the file's, if it is not UTF-8" },
})

local columns = { options.text, options.label }
local frame = data.read_csv(options.file, { header = true, text = columns, encoding = options.encoding })
local codes, classes = frame:codes(options.label)
local samples = {}
for i, text in ipairs(frame:column(options.text)) do
   if type(text) ~= "string" or codes:item(i) < 0 then
      error(("row %d lacks its text or its label"):format(i), 0)
   end
   samples[i] = { text = text, label = codes:item(i) }
end
assert(#classes > 1, "the file needs at least two classes")

grain.seed(1)
local tokenizer = models.tokenizer(options.model)
local model = models.from_pretrained(options.model, { task = "classification", labels = classes })

local function collate(batch)
   local texts, labels = {}, {}
   for i, sample in ipairs(batch) do
      texts[i], labels[i] = sample.text, sample.label
   end
   local ids, mask = tokenizer:batch(texts, { max_length = options.max_length })
   return ids, { mask = mask }, grain.tensor(labels, { dtype = "int64" })
end

local train, held_out = data.split(samples, 0.2)
local batches = data.loader(train, { batch_size = options.batch_size, shuffle = true, collate = collate })
local optimizer, steps = optim.AdamW(model, { lr = options.lr }), options.epochs * batches:size()
local history = grain.fit(model, {
   data = batches,
   validation = data.loader(held_out, { batch_size = options.batch_size, collate = collate }),
   loss = grain.cross_entropy,
   optimizer = optimizer,
   schedule = optim.CosineAnnealingLR(optimizer, steps, { warmup = math.floor(steps / 10) }),
   clip_norm = 1,
   metrics = { "accuracy" },
   epochs = options.epochs,
})

model:save_pretrained(options.output)
tokenizer:save_pretrained(options.output)
print(("validation accuracy %.3f; the model is in %s"):format(history[#history].val_accuracy, options.output))
