-- `grain.distributions`: probability distributions, with the names and parameters of torch.distributions.

local check = require "grain.core.check"
local lazy = require "grain.core.lazy"
local transforms = require "grain.distributions.transforms"

local distributions = check.merge(
   require "grain.distributions.categorical",
   require "grain.distributions.combinators",
   require "grain.distributions.counts",
   require "grain.distributions.gamma",
   require "grain.distributions.kl",
   require "grain.distributions.location_scale",
   require "grain.distributions.multivariate_normal",
   require "grain.distributions.positive",
   transforms.public
)

return lazy(distributions, { submodules = {}, members = {}, name = "distributions" })
