-- Times loading a tokenizer, encoding a text, and encoding one long word. The times are of the processor.
-- Usage: grain bench/tokenizers.lua [MODEL...]

local grain = require "grain"

local MODELS = {
   "HuggingFaceTB/SmolLM2-135M-Instruct",
   "google-bert/bert-base-uncased",
   "google-t5/t5-small",
   "FacebookAI/xlm-roberta-base",
}
local MB, RUNS = 2 ^ 20, 5

--- The least of several runs, in milliseconds.
local function time(fn, ...)
   local least = math.huge
   for _ = 1, RUNS do
      collectgarbage()
      local start = os.clock()
      fn(...)
      least = math.min(least, os.clock() - start)
   end
   return 1000 * least
end

local function heap_kb()
   collectgarbage()
   collectgarbage()
   return collectgarbage("count")
end

local page = grain.data.read_text("docs/tutorial.md")
local prose = page:rep(math.ceil(MB / #page))

print("| Tokenizer | Loading | Lua heap | 1 MB of prose | A word of 1 MB | A word of 4 MB |")
print("|---|--:|--:|--:|--:|--:|")
for _, name in ipairs(arg[1] and arg or MODELS) do
   local loading = time(grain.models.tokenizer, name)
   local before = heap_kb()
   local tokenizer = grain.models.tokenizer(name)
   local heap = heap_kb() - before
   local function encoding(text)
      return time(tokenizer.encode, tokenizer, text)
   end
   local times = { encoding(prose) * MB / #prose, encoding(("then"):rep(MB / 4)), encoding(("then"):rep(MB)) }
   print(
      ("| %s | %.0f ms | %.0f KB | %.0f ms | %.0f ms | %.0f ms |"):format(name, loading, heap, unpack(times))
   )
end
