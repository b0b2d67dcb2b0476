-- Trains a classifier on a CSV file that has columns of text and missing cells.

local grain = require "grain"
local chain, optim, data = grain.chain, grain.optim, grain.data

local MOST_LEVELS = 50

local options = grain.options({
   "Learns to predict one column of a CSV file from the others.",
   file = { position = 1, help = "the table; without one, it writes and reads fruit.csv" },
   target = { position = 2, help = "the column of classes, if not the last" },
   header = { type = "boolean", help = "whether the first row is names, if no column of numbers shows it" },
   encoding = { help = "the table's, if it is not UTF-8" },
   epochs = { default = 20, type = "integer", min = 1, help = "passes over the data" },
   lr = { default = 0.01, min = 0, help = "Adam's learning rate" },
})

--- Three kinds of fruit, with one measurement in twenty left out.
local function write_sample(path)
   local kinds = {
      { name = "apple", grams = 170, roundness = 0.9, colours = { "red", "green" } },
      { name = "pear", grams = 180, roundness = 0.65, colours = { "green", "yellow" } },
      { name = "plum", grams = 70, roundness = 0.85, colours = { "red", "purple" } },
   }
   local function cell(value)
      return math.random() < 0.05 and "" or value
   end
   local function measure(mean, spread)
      return cell(("%.2f"):format(mean + spread * grain.randn(1):item()))
   end
   local file = assert(io.open(path, "w"))
   file:write("grams,roundness,colour,fruit\n")
   for _ = 1, 400 do
      local kind = kinds[math.random(#kinds)]
      local row = {
         measure(kind.grams, 20),
         measure(kind.roundness, 0.06),
         cell(kind.colours[math.random(2)]),
         kind.name,
      }
      file:write(table.concat(row, ","), "\n")
   end
   assert(file:close())
   return path
end

--- A column as inputs. Numbers are scaled by the training rows, and come with a flag for the missing ones.
--- Text is one-hot, with a place for missing. A column with nothing to learn from gives nil.
local function inputs_of(frame, name, training_rows)
   if frame.types[name] == "text" then
      local codes, levels = frame:codes(name)
      return #levels <= MOST_LEVELS and (codes + 1):one_hot(#levels + 1):to("float32") or nil
   end
   local x = frame:column(name)
   local known, seen = x:isfinite(), x[training_rows]
   seen = seen[seen:isfinite()]
   if seen:numel() > 1 and seen:std():item() > 0 then
      local scaled = grain.where(known, (x - seen:mean()) / seen:std(), 0)
      return grain.stack({ scaled, 1 - known:to("float64") }, 2):to("float32")
   end
end

grain.seed(1)
local frame = data.read_csv(
   options.file or write_sample("fruit.csv"),
   { header = options.header, encoding = options.encoding }
)
print(frame)

local target = options.target or frame.columns[#frame.columns]
local labels, classes = frame:codes(target)
if #classes > MOST_LEVELS then
   error(("'%s' has %d values, so it is no column of classes; choose --target"):format(target, #classes), 0)
end
local train, validation = data.split({ grain.arange(frame.rows)[labels:ge(0)] }, 0.2)

local parts = {}
for _, name in ipairs(frame.columns) do
   local part = name ~= target and inputs_of(frame, name, train[1])
   if part then
      parts[#parts + 1] = part
   elseif name ~= target then
      print(("leaving out '%s'"):format(data.printable(name)))
   end
end
local x = grain.cat(parts, 2)

local model = chain.Sequential({ chain.Linear(x:size(2), 32), grain.relu, chain.Linear(32, #classes) })
local history = grain.fit(model, {
   data = data.loader({ x[train[1]], labels[train[1]] }, { batch_size = 32, shuffle = true }),
   validation = data.loader({ x[validation[1]], labels[validation[1]] }, { batch_size = 256 }),
   loss = grain.cross_entropy,
   optimizer = optim.Adam(model, { lr = options.lr }),
   metrics = { "accuracy" },
   epochs = options.epochs,
})
print(history:plot())
print(
   ("validation accuracy for '%s': %.1f%%"):format(
      data.printable(target),
      100 * history[#history].val_accuracy
   )
)
