-- grain's side of published.lua: a contender, or with arguments a process that prints one token.
-- Usage: luajit published_grain.lua [MODEL PROMPT]

package.path = arg[0]:gsub("[^/]*$", "?.lua;", 1) .. package.path
local grain = require "grain"
local process = require "lib.process"
local timing = require "lib.timing"

local models = grain.models

--- The ids and the mask of a batch, as `batch_of` in published_inputs.py makes them.
local function batch_of(rows, length)
   local ids, mask = {}, {}
   for row = 1, rows do
      local real = rows == 1 and length or math.floor(length * (0.25 + 0.75 * (row - 1) / (rows - 1)) + 0.5)
      ids[row], mask[row] = {}, {}
      for i = 1, length do
         mask[row][i] = i <= real and 1 or 0
         ids[row][i] = mask[row][i] * (1000 + ((row - 1) * length + i - 1) * 7919 % 20000)
      end
   end
   return grain.tensor(ids):to("int64"), grain.tensor(mask):to("int64")
end

local function decoder(name, format)
   local is_quantized = format == "int8" or format == "int4"
   local model = models.from_pretrained(name, { dtype = is_quantized and "float32" or format })
   if is_quantized then
      grain.quantize(model, format)
   end
   return model
end

local function training_step(model, ids, options)
   local optimizer = grain.optim.AdamW(model, { lr = 2e-5 })
   model:train()
   return function()
      optimizer:zero_grad()
      local loss = model:loss(ids, options)
      loss:backward()
      optimizer:step()
      return loss
   end
end

--- Each returns the function to time.
local jobs = {}

function jobs.embed(name, _, rows, length)
   local model, ids, mask = models.from_pretrained(name), batch_of(rows, length)
   return function()
      return grain.no_grad(function()
         return model(ids, { mask = mask })
      end)
   end
end

function jobs.finetune(name, _, rows, length)
   local model = models.from_pretrained(name, { task = "classification", num_labels = 2 })
   local ids, mask = batch_of(rows, length)
   return training_step(model, ids, { mask = mask, labels = grain.arange(rows, { dtype = "int64" }) % 2 })
end

function jobs.lora(name, _, rows, length)
   local model, ids, mask = models.from_pretrained(name), batch_of(rows, length)
   grain.lora(model, { rank = 8, alpha = 16, targets = { "q_proj", "v_proj" } })
   return training_step(model, ids, { mask = mask, labels = ids:masked_fill(mask:eq(0), -100) })
end

function jobs.decode(name, format, _, length)
   local model, prompt = decoder(name, format), batch_of(1, 1)
   return function()
      return model:generate(prompt, { max_new_tokens = length, eos_token_id = false })
   end
end

function jobs.prefill(name, format, _, length)
   local model, ids = decoder(name, format), batch_of(1, length)
   return function()
      return grain.no_grad(function()
         return model(ids, { cache = model:new_cache(1, length), last_only = true })
      end)
   end
end

function jobs.classify(name, _, rows, side)
   local model = grain.compile(models.from_pretrained(name):freeze())
   local pixels = grain.arange(rows * 3 * side * side):to("float32"):sin():view(rows, 3, side, side)
   return function()
      return model(pixels)
   end
end

--- The process's peak megabytes so far. The count then starts again from what it now holds.
local function restart_peak()
   local kilobytes = process.status("VmHWM")
   local control = assert(io.open("/proc/self/clear_refs", "w"))
   control:write("5")
   control:close()
   return kilobytes / 1024
end

--- The answer has the norm of the first result, the bytes of the weights, and the peak megabytes of loading.
local function load(job, name, format, rows, length)
   local run = jobs[job](name, format, tonumber(rows), tonumber(length))
   collectgarbage()
   local weight_bytes, loading = grain.memory().live_bytes, restart_peak()
   return run, ("%g %d %g"):format(run():to("float64"):norm():item(), weight_bytes, loading)
end

if arg[1] then
   local model, tokenizer = decoder(arg[1], "bfloat16"), models.tokenizer(arg[1])
   print(tokenizer:decode(model:generate(tokenizer:encode(arg[2]), { max_new_tokens = 1 })))
else
   timing.serve(function(...)
      local ok, run, answer = pcall(load, ...)
      return run, ok and answer or "missing: " .. tostring(run):match("[^\n]*")
   end)
end
