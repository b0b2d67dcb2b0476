-- What quantising costs a language model: its perplexity on some English, in float32, int8 and int4.
--
--     scripts/grain bench/perplexity.lua [MODEL] [FILE...]

local grain = require "grain"

local LICENSES = "/usr/share/common-licenses/"
local WINDOW, WINDOWS_PER_FILE = 512, 3

local name, files = arg[1] or "HuggingFaceTB/SmolLM2-135M-Instruct", { unpack(arg, 2) }
files = files[1] and files or { LICENSES .. "Artistic", LICENSES .. "GFDL-1.3", LICENSES .. "MPL-1.1" }

local windows, tokenizer = {}, grain.models.tokenizer(name)
for _, path in ipairs(files) do
   local file = assert(io.open(path))
   local ids = tokenizer:encode((file:read("*a"):gsub("%s+", " ")))
   file:close()
   ids = grain.is_tensor(ids) and ids or grain.tensor(ids, { dtype = "int64" })
   for i = 1, math.min(WINDOWS_PER_FILE, math.floor(ids:numel() / WINDOW)) do
      windows[#windows + 1] = ids:narrow(1, (i - 1) * WINDOW + 1, WINDOW):unsqueeze(1)
   end
end

---@param model grain.Chain
---@return number
local function perplexity(model)
   local sum = 0
   for _, ids in ipairs(windows) do
      sum = sum
         + grain.no_grad(grain.scope, function()
            return model:loss(ids, { labels = ids }):item()
         end)
   end
   return math.exp(sum / #windows)
end

print(("%s, %d tokens"):format(name, #windows * WINDOW))
local exact = perplexity(grain.models.from_pretrained(name))
print(("%-24s %7.3f"):format("float32", exact))
for _, case in ipairs({ { "int8", "int8" }, { "int4", "int8" }, { "int4", "int4" } }) do
   local found =
      perplexity(grain.quantize(grain.models.from_pretrained(name), case[1], { embeddings = case[2] }))
   local label = ("%s, %s embeddings"):format(case[1], case[2])
   print(("%-24s %7.3f  %+5.1f%%"):format(label, found, 100 * (found / exact - 1)))
end
