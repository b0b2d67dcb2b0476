-- The jobs of published.lua, with their peers, their targets and the work that they must do.

local MINILM, SMOLLM = "sentence-transformers/all-MiniLM-L6-v2", "HuggingFaceTB/SmolLM2-135M-Instruct"
local GGUF = ".tools/peers/gguf"

--- Multiply-adds for a token in the layers and in the head, and for a pair of tokens in attention.
local MINILM_COST = { layers = 6 * (4 * 384 * 384 + 2 * 384 * 1536), pair = 6 * 2 * 384 }
local SMOLLM_COST =
   { layers = 30 * 576 * (2 * 576 + 2 * 192 + 3 * 1536), head = 576 * 49152, pair = 30 * 2 * 576 }

--- The GFLOP of a batch, counting only its real tokens.
local function gflop(rows, length, each_token, each_pair)
   local total = 0
   for row = 1, rows do
      local real = rows == 1 and length or length * (0.25 + 0.75 * (row - 1) / (rows - 1))
      total = total + real * each_token + real * real * each_pair
   end
   return 2 * total / 1e9
end

---@class bench.Peer
---@field [1] string its name
---@field [2] string its program is published_NAME.py
---@field [3] string its form of the model
---@field [4]? string a last field for its program
---@field returns_memory? boolean whether glibc is left to give freed memory back

---@class bench.Job
---@field name string
---@field kind string
---@field model string
---@field format string
---@field rows integer
---@field length integer
---@field peers bench.Peer[]
---@field limit "float32"|"bfloat16"|"int8"|"memory" what bounds its speed
---@field gflop? number
---@field target? number
---@field tolerance? number how far the norm of a peer's result may be from grain's, as a share of it

local function llama_cpp(form)
   local name, path = "llama.cpp " .. form, ("%s/%s.gguf"):format(GGUF, form)
   return { { name .. ", flash attention", "llama", path, "flash" }, { name, "llama", path, "plain" } }
end

local function decode(format, peers, target)
   return {
      name = "decode " .. format,
      kind = "decode",
      model = SMOLLM,
      format = format,
      rows = 1,
      length = 64,
      peers = peers,
      limit = "memory",
      target = target,
   }
end

local function prefill(format, peers, limit, target, tolerance)
   return {
      name = "prefill " .. format,
      kind = "prefill",
      model = SMOLLM,
      format = format,
      rows = 1,
      length = 256,
      peers = peers,
      limit = limit,
      gflop = gflop(1, 256, SMOLLM_COST.layers, SMOLLM_COST.pair / 2),
      target = target,
      tolerance = tolerance,
   }
end

local function in_float32(job)
   job.name, job.format, job.limit = job.kind, "float32", "float32"
   return job
end

local TRANSFORMERS = { "transformers", "torch", "float32" }

return {
   SMOLLM = SMOLLM,
   GGUF = GGUF,
   --- The bytes of SmolLM2's keys and values for one token, in float32.
   CACHE_BYTES = 30 * 2 * 192 * 4,

   decode("bfloat16", llama_cpp("f16"), 1.2),
   decode("int8", llama_cpp("q8_0"), 1.6),
   decode("int4", llama_cpp("q4_0"), 1.6),
   decode("float32", { TRANSFORMERS }),
   prefill("bfloat16", llama_cpp("f16"), "bfloat16", 1.4, 0.1),
   prefill("int8", llama_cpp("q8_0"), "int8", 2),
   prefill("int4", llama_cpp("q4_0"), "int8", 1.5),
   in_float32({
      kind = "embed",
      model = MINILM,
      rows = 32,
      length = 64,
      peers = { TRANSFORMERS, { "ONNX Runtime", "onnx", "Xenova/all-MiniLM-L6-v2" } },
      gflop = gflop(32, 64, MINILM_COST.layers, MINILM_COST.pair),
      target = 1.5,
      tolerance = 1e-4,
   }),
   in_float32({
      kind = "finetune",
      model = MINILM,
      rows = 16,
      length = 64,
      peers = { TRANSFORMERS },
      gflop = 3 * gflop(16, 64, MINILM_COST.layers, MINILM_COST.pair),
      target = 1.8,
   }),
   in_float32({
      kind = "lora",
      model = SMOLLM,
      rows = 4,
      length = 128,
      peers = {
         { "PEFT", "torch", "float32" },
         { "PEFT, glibc's defaults", "torch", "float32", returns_memory = true },
      },
      -- A frozen weight takes two matmuls, where a trained one takes three.
      gflop = gflop(4, 128, 2 * (SMOLLM_COST.layers + SMOLLM_COST.head), 3 * SMOLLM_COST.pair / 2),
      target = 1.9,
      tolerance = 1e-4,
   }),
   in_float32({
      kind = "classify",
      model = "microsoft/resnet-50",
      rows = 1,
      length = 224,
      peers = { { "transformers", "torch", "eager" }, { "TorchScript", "torch", "script" } },
      gflop = 8.2,
      tolerance = 1e-4,
   }),
}
