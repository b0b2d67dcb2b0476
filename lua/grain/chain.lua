-- `grain.chain`: the built-in layers.

local check = require "grain.core.check"
local lazy = require "grain.core.lazy"

local chain = check.merge(
   require "grain.chain.activations",
   require "grain.chain.attention",
   require "grain.chain.containers",
   require "grain.chain.conv",
   require "grain.chain.dropout",
   require "grain.chain.embedding",
   require "grain.chain.linear",
   require "grain.chain.losses",
   require "grain.chain.norms",
   require "grain.chain.pooling",
   require "grain.chain.recurrent",
   require "grain.chain.spatial",
   require "grain.chain.tying",
   require "grain.chain.weight_norms"
)

return lazy(chain, { submodules = {}, members = {}, name = "chain" })
