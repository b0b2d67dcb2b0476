-- The multivariate normal distribution, which works through the Cholesky factor of its covariance.

local errors = require "grain.core.errors"
local family = require "grain.distributions.family"
local maths = require "grain.distributions.maths"
local ops = require "grain.tensor.ops"
local tables = require "grain.tensor.tables"

local MATRICES = { "covariance_matrix", "precision_matrix", "scale_tril" }

--- The lower triangular L whose L L^T is the covariance.
---@param name string which of the matrices this is
---@param matrix grain.Tensor
---@return grain.Tensor
local function factor_of(name, matrix)
   if name == "scale_tril" then
      local diagonal = matrix:diagonal(0, -2, -1)
      family.check("MultivariateNormal", "the diagonal of scale_tril", diagonal, "positive")
      return (matrix:tril())
   elseif name == "covariance_matrix" then
      return (ops.linalg_cholesky(matrix))
   end
   -- Reversing the axes turns the factor of the precision into the inverse of a lower one.
   local inverse = ops.linalg_cholesky(matrix:flip(-2, -1)):flip(-2, -1):transpose(-2, -1)
   return (
      ops.linalg_solve_triangular(inverse, ops.eye(matrix:size(-1), maths.like(matrix)), { upper = false })
   )
end

--- Half the logarithm of the covariance's determinant.
---@param self grain.Distribution
---@return grain.Tensor
local function half_log_det(self)
   return self.factor:diagonal(0, -2, -1):log():sum(-1)
end

--- The squared length of each offset, in units of the distribution's spread.
---@param self grain.Distribution
---@param offset grain.Tensor
---@return grain.Tensor
local function mahalanobis(self, offset)
   local factor, shape = self.factor:to(offset.dtype), offset.shape
   if factor.ndim > 2 then
      return ops.linalg_solve_triangular(factor, offset:unsqueeze(-1), { upper = false })
         :square()
         :sum({ -2, -1 })
   end
   local columns = offset:reshape(-1, shape[#shape]):t() -- one factor solves for all of them at once
   return ops.linalg_solve_triangular(factor, columns, { upper = false })
      :square()
      :sum(1)
      :reshape((maths.split(shape, 1)))
end

---@param self grain.Distribution
---@param matrices grain.Tensor
---@return grain.Tensor
local function for_each(self, matrices)
   return (matrices:expand(maths.join(self.batch_shape, self.event_shape, self.event_shape)))
end

local MultivariateNormal = family.define({
   name = "MultivariateNormal",
   parameters = {
      { "loc", "real", axes = 1 },
      { "covariance_matrix", "symmetric", axes = 2, is_shared = true },
      { "precision_matrix", "symmetric", axes = 2, is_shared = true },
      { "scale_tril", "lower_triangular", axes = 2, is_shared = true },
   },
   one_of = MATRICES,
   start = function(self)
      local size = self.loc:size(-1)
      self.event_shape = { size }
      for _, name in ipairs(MATRICES) do
         local matrix = rawget(self, name)
         if matrix and (matrix:size(-1) ~= size or matrix:size(-2) ~= size) then
            errors.raise(
               "MultivariateNormal: 'loc' has %d elements, but '%s' has shape %s",
               size,
               name,
               tables.shape_text(matrix.shape)
            )
         elseif matrix then
            self.factor, self[name] = factor_of(name, matrix), nil
         end
      end
   end,
   rsample = function(self, shape)
      local noise = ops.randn(shape, maths.like(self.loc))
      return self.loc + noise:unsqueeze(-2):matmul(self.factor:transpose(-2, -1)):squeeze(-2)
   end,
   log_prob = function(self, x)
      return -(mahalanobis(self, x - self.loc) + x:size(-1) * maths.LOG_2PI) / 2 - half_log_det(self)
   end,
   entropy = function(self)
      return (half_log_det(self) + self.event_shape[1] * (1 + maths.LOG_2PI) / 2)
         :expand(self.batch_shape)
         :clone()
   end,
   divergence = function(p, q)
      local spread =
         ops.linalg_solve_triangular(q.factor, p.factor, { upper = false }):square():sum({ -2, -1 })
      return half_log_det(q)
         - half_log_det(p)
         + (spread + mahalanobis(q, p.loc - q.loc) - p.event_shape[1]) / 2
   end,
   fields = {
      mean = function(self)
         return self.loc
      end,
      mode = function(self)
         return self.loc
      end,
      variance = function(self)
         return self.factor:square():sum(-1):expand(self.loc.shape)
      end,
      scale_tril = function(self)
         return for_each(self, self.factor)
      end,
      covariance_matrix = function(self)
         return for_each(self, self.factor:matmul(self.factor:transpose(-2, -1)))
      end,
      precision_matrix = function(self)
         local identity = ops.eye(self.event_shape[1], maths.like(self.factor))
         local inverse = ops.linalg_solve_triangular(self.factor, identity, { upper = false })
         return for_each(self, inverse:transpose(-2, -1):matmul(inverse))
      end,
   },
})

return { MultivariateNormal = MultivariateNormal }
