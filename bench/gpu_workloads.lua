-- The steps that are timed and counted on a GPU: the six workloads in float32, and larger ones in bfloat16.

local grain = require "grain"
local small = require "workloads"
local training_step = require "training_step"

--- SmolLM2-135M's sizes.
local LLAMA = {
   model_type = "llama",
   vocab_size = 49152,
   hidden_size = 576,
   intermediate_size = 1536,
   num_hidden_layers = 30,
   num_attention_heads = 9,
   num_key_value_heads = 3,
   tie_word_embeddings = true,
}

---@param device string
---@param precision? string
---@param model grain.Chain
---@param x grain.Tensor
---@param y grain.Tensor
---@return fun(): grain.Tensor
local function training(device, precision, model, x, y)
   local step = training_step(model:to(device), precision)
   x, y = x:to(device), y:to(device)
   return function()
      return step(x, y)
   end
end

---@param device string
---@return grain.Chain
local function llama(device)
   return (grain.models.from_config(LLAMA, { task = "causal_lm", dtype = "bfloat16", device = device }))
end

--- Each gives a step on a device, which returns one number.
---@type table<string, fun(device: string): fun(): grain.Tensor>
local large = {}

--- GPT-2 small, with a head of its own and the vocabulary padded to a multiple of 128.
function large.gpt2(device)
   local GPT, shape = getmetatable((small.gpt())).class, { 8, 1024 }
   local x, y = grain.randint(0, 50304, shape), grain.randint(0, 50304, shape)
   return training(device, "bfloat16", GPT(50304, 1024, 768, 12, 12), x, y)
end

function large.resnet50(device)
   local x, y = grain.randn(256, 3, 224, 224), grain.randint(0, 1000, { 256 })
   return training(device, "bfloat16", grain.models.ResNet(50), x, y)
end

--- The token after 512 others. It returns the largest logit.
function large.decode(device)
   local model, ids = llama(device):eval(), grain.randint(0, LLAMA.vocab_size, { 1, 512 }):to(device)
   local options = { cache = model:new_cache(1, 1024), last_only = true }
   grain.no_grad(model, ids, options)
   return function()
      options.cache.length:fill_(512)
      return grain.no_grad(model, ids:narrow(2, 1, 1), options):max()
   end
end

function large.lora(device)
   local model, ids = llama(device), grain.randint(0, LLAMA.vocab_size, { 4, 512 }):to(device)
   grain.lora(model, { rank = 8, alpha = 16, targets = { "q_proj", "v_proj" } })
   local optimizer = grain.optim.Adam(model:train(), { lr = 1e-4 })
   return function()
      optimizer:zero_grad()
      local loss = model:loss(ids, { labels = ids })
      loss:backward()
      optimizer:step()
      return loss
   end
end

---@param name string
---@param device string
---@return fun(): grain.Tensor
return function(name, device)
   grain.seed(1)
   return large[name] and large[name](device) or training(device, nil, small[name]())
end
