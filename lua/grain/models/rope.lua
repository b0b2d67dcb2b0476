-- The frequencies of a rotary position embedding, under each way of scaling them for long contexts.
--
-- Pair i of a head turns by base^(-2i / width) for each position. The scalings slow some pairs down, so that
-- more positions fit into the angles that training has seen.

local check = require "grain.core.check"
local errors = require "grain.core.errors"
local json = require "grain.text.json"
local ops = require "grain.tensor.ops"
local tables = require "grain.tensor.tables"

local rope = {}

local FACTORS = check.list("a list of numbers above 0", check.positive().test, 1)

local SETTINGS = {
   rope_type = check.one_of({ "default", "linear", "dynamic", "yarn", "longrope", "llama3" }),
   type = check.string(),
   rope_theta = check.positive(),
   factor = check.positive(),
   original_max_position_embeddings = check.count(),
   attention_factor = check.positive(),
   low_freq_factor = check.positive(),
   high_freq_factor = check.positive(),
   beta_fast = check.positive(32),
   beta_slow = check.positive(1),
   mscale = check.number(),
   mscale_all_dim = check.number(),
   truncate = check.boolean(true),
   short_factor = FACTORS(),
   long_factor = FACTORS(),
   finetuned = check.boolean(), -- a note that changes nothing
   partial_rotary_factor = check.rule("1", function(value)
      return value == 1
   end)(),
}

---@class grain.Rope
---@field frequencies grain.Tensor
---@field scale? number of the sines and cosines
---@field limit? integer the length beyond which the frequencies change...
---@field long? grain.Tensor ...to these...
---@field factor? number ...or with the length, by this

--- Each takes the checked settings and the plain frequencies.
---@type table<string, fun(s: table, plain: grain.Tensor, need: fun(name: string): any): grain.Rope>
local SCALINGS = {}

function SCALINGS.default(_, plain)
   return { frequencies = plain }
end

function SCALINGS.linear(_, plain, need)
   return { frequencies = plain / need("factor") }
end

function SCALINGS.dynamic(s, plain, need)
   return { frequencies = plain, limit = s.positions, factor = need("factor") }
end

--- Slow pairs are scaled, fast ones are kept, and those between are blended by their turns in the old
--- context.
function SCALINGS.llama3(s, plain, need)
   local low, high = need("low_freq_factor"), need("high_freq_factor")
   local turns = s.original_max_position_embeddings * plain / (2 * math.pi)
   local kept = high > low and ((turns - low) / (high - low)):clamp(0, 1) or turns:ge(low):to("float32")
   return { frequencies = (1 - kept) * plain / need("factor") + kept * plain }
end

--- Likewise, but blended by the pair's number (Peng and others, 2023).
function SCALINGS.yarn(s, plain)
   local width, context = 2 * plain:numel(), s.original_max_position_embeddings
   local factor = s.factor or s.positions / context
   local function pair_with(turns, round)
      local pair = width * math.log(context / (turns * 2 * math.pi)) / (2 * math.log(s.rope_theta))
      return s.truncate and round(pair) or pair
   end
   local function gain(weight)
      return factor <= 1 and 1 or 0.1 * weight * math.log(factor) + 1
   end
   local low = math.max(pair_with(s.beta_fast, math.floor), 0)
   local high = math.min(pair_with(s.beta_slow, math.ceil), width - 1)
   local scaled = ((ops.arange(width / 2):to("float32") - low) / (high == low and 0.001 or high - low)):clamp(
      0,
      1
   )
   local has_weights = (s.mscale or 0) ~= 0 and (s.mscale_all_dim or 0) ~= 0
   return {
      frequencies = plain / factor * scaled + plain * (1 - scaled),
      scale = s.attention_factor or has_weights and gain(s.mscale) / gain(s.mscale_all_dim) or gain(1),
   }
end

function SCALINGS.longrope(s, plain, need)
   local context = s.original_max_position_embeddings
   local factor = s.factor or s.positions / context
   local function divided_by(name)
      if #need(name) ~= plain:numel() then
         errors.raise("rope_scaling: '%s' must have %d numbers, not %d", name, plain:numel(), #s[name])
      end
      return plain / tables.to_tensor(s[name], "float32")
   end
   return {
      frequencies = divided_by("short_factor"),
      long = divided_by("long_factor"),
      limit = context,
      scale = s.attention_factor or factor <= 1 and 1 or math.sqrt(1 + math.log(factor) / math.log(context)),
   }
end

--- From a configuration with `rope_parameters`, or with the older `rope_theta` and `rope_scaling`.
---@param config table
---@param width integer of a head
---@return grain.Rope
function rope.new(config, width)
   local s = check.options("rope_scaling", config.rope_scaling or config.rope_parameters, SETTINGS)
   local kind = check.argument("rope_scaling", "type", s.rope_type or s.type or "default", SETTINGS.rope_type)
   s.rope_theta, s.positions = s.rope_theta or config.rope_theta, config.max_position_embeddings
   s.original_max_position_embeddings = config.original_max_position_embeddings
      or s.original_max_position_embeddings
      or s.positions
   if width % 2 ~= 0 or width > 2 ^ 16 then
      errors.raise("a rotary embedding needs heads of an even width up to 65536, not %.0f", width)
   end
   local plain = 1 / s.rope_theta ^ (ops.arange(0, width, 2):to("float32") / width)
   return SCALINGS[kind](s, plain, function(name)
      return s[name] or errors.raise("rope_scaling: the type \"%s\" needs '%s'", kind, name)
   end)
end

--- A config.json with the caller's changes. Those count whichever of the two spellings the file has.
---@param raw table
---@param changes table
---@return table
function rope.override(raw, changes)
   local merged, old = json.merge(raw, changes), raw.rope_scaling or raw.rope_parameters
   local new = changes.rope_scaling or changes.rope_parameters
   if check.is_plain(old) and check.is_plain(new or old) and (new or changes.rope_theta) then
      local theta = changes.rope_theta or (new or {}).rope_theta or old.rope_theta
      merged.rope_scaling, merged.rope_parameters = nil, nil
      merged[raw.rope_scaling and "rope_scaling" or "rope_parameters"] =
         json.merge(new or old, { rope_theta = theta })
   end
   return merged
end

--- The same on a device, so that a step there copies nothing from the host.
---@param self grain.Rope
---@param device string
---@return grain.Rope
function rope.to(self, device)
   if self.frequencies.device == device then
      return self
   end
   return check.merge(
      self,
      { frequencies = self.frequencies:to(device):keep(), long = self.long and self.long:to(device):keep() }
   )
end

--- The function that rotates queries or keys, each batch × heads × time × width.
---@param self grain.Rope
---@param positions grain.Tensor batch × time
---@return fun(x: grain.Tensor): grain.Tensor
function rope.at(self, positions)
   local frequencies = self.frequencies:to(positions.device)
   local length = self.limit and (positions:max() + 1):to("float32")
   if length and self.long then
      frequencies = ops.where(length:gt(self.limit), self.long:to(positions.device), frequencies)
   elseif length then -- the base grows, by `stretch` to the power of width / (width - 2)
      local pairs_count = self.frequencies:numel()
      local stretch = self.factor * length:clamp(self.limit) / self.limit - (self.factor - 1)
      frequencies = frequencies
         / stretch
            ^ (
               ops.arange(pairs_count, { dtype = "float32", device = positions.device })
               / math.max(pairs_count - 1, 1)
            )
   end
   local places, options = positions:unsqueeze(2), { scale = self.scale or 1 }
   return function(x)
      return (ops.rope(x, places, frequencies, options))
   end
end

return rope
