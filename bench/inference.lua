-- Pretrained models against PyTorch, in the fastest of several forms. bench/inference starts it.
-- Usage: grain inference.lua [PART OF A NAME...]

package.path = arg[0]:gsub("[^/]*$", "?.lua;", 1) .. package.path
local contender = require "lib.contender"
local grain = require "grain"
local report = require "lib.report"

local models = grain.models

local RESNET, GPT2 = "timm/resnet18.a1_in1k", "distilbert/distilgpt2"
local PROMPT, TOKENS = "The history of the steam engine begins with", 50

-- Both sides read what grain has put in the cache.
local PYTHON = contender.KEEP_MEMORY
   .. " HF_HUB_OFFLINE=1 HF_HUB_DISABLE_PROGRESS_BARS=1"
   .. " TRANSFORMERS_VERBOSITY=error .tools/pretrained/bin/python -W ignore bench/inference_torch.py"

--- Each stage gives the seconds for grain and for PyTorch, and how PyTorch ran.
local function against_peer(fn, rounds, ...)
   local torch = contender.start(PYTHON)
   local way = torch:load(...)
   local ours, theirs = contender.race({ contender.here(fn), torch }, rounds, 0.3)
   torch:close()
   return ours, theirs, way
end

local function classify(batch)
   local model, x = models.from_pretrained(RESNET):freeze(), grain.randn(batch, 3, 224, 224)
   local compiled = grain.compile(model)
   return against_peer(function()
      compiled(x)
   end, batch == 1 and 15 or 5, "resnet", RESNET, batch)
end

local function generate()
   local model, prompt = models.from_pretrained(GPT2), models.tokenizer(GPT2):encode(PROMPT)
   return against_peer(function()
      model:generate(prompt, { max_new_tokens = TOKENS, eos_token_id = false })
   end, 4, "gpt2", GPT2, PROMPT, TOKENS)
end

local function whole_processes(example, arguments)
   local function process(command)
      return contender.here(function()
         contender.output_of(
            ("OMP_NUM_THREADS=%d %s >/dev/null && echo done"):format(grain.threads(), command)
         )
      end)
   end
   local ours, theirs = contender.race({ process(example), process(PYTHON .. " " .. arguments) }, 3, 0.1)
   return ours, theirs, "eager"
end

local function first_class()
   local scratch = os.tmpname()
   local photo = scratch .. ".jpg"
   grain.data.write_image(grain.data.transforms.resize(grain.rand(3, 48, 64), 480), photo)
   local ours, theirs, way =
      whole_processes("luajit examples/classify.lua " .. photo, ("classify %s %s"):format(RESNET, photo))
   os.remove(photo)
   os.remove(scratch)
   return ours, theirs, way
end

local function first_token()
   return whole_processes(
      ("luajit examples/generate.lua --tokens 1 --temperature 0 '%s'"):format(PROMPT),
      ("generate %s '%s'"):format(GPT2, PROMPT)
   )
end

local function in_milliseconds(seconds)
   return report.milliseconds(seconds) .. " ms"
end

local function in_tokens(seconds)
   return report.figure(TOKENS / seconds) .. " tokens/s"
end

report.header("task | grain | PyTorch | speed-up | PyTorch's fastest mode")
for _, stage in ipairs({
   { "ResNet-18, a batch of 1 image", in_milliseconds, classify, 1 },
   { "ResNet-18, a batch of 16 images", in_milliseconds, classify, 16 },
   { "distilgpt2, 50 greedy tokens", in_tokens, generate },
   { "process start to a photo's class", in_milliseconds, first_class },
   { "process start to a first token", in_milliseconds, first_token },
}) do
   local name, shown, measure, argument = unpack(stage)
   if report.wanted(name) then
      local ours, theirs, way = measure(argument)
      report.row(name, shown(ours), shown(theirs), report.times(theirs / ours), way)
   end
end
print(("\nBoth had %d threads."):format(grain.threads()))
