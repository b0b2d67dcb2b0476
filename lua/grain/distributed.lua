-- `grain.distributed`: the ranks of a job that mpirun or srun has started, for loops written by hand.
-- Every rank must make the same calls in the same order. Without a launcher there is one rank.

local check = require "grain.core.check"
local comm = require "grain.ffi.comm"
local handles = require "grain.ffi.handles"
local members = require "grain.chain.members"

-- A script that knows of ranks decides for itself which of them print and save.
require("grain.files.rank_zero").leave()

local distributed = {}

local TENSOR = check.tensor()
local OP = check.one_of({ "sum", "mean", "product", "min", "max" }, "sum")
local SHARED = check.rule("a tensor or a chain", function(value)
   return handles.is_tensor(value) or members.is_chain(value)
end)()
local RANK = check.rule("a rank from 0 to " .. comm.size - 1, function(value)
   return check.whole().test(value) and value < comm.size
end)(0)

--- An optional argument, given by itself or by name in a table.
---@param who string
---@param name string
---@param value any
---@param rule grain.Rule
---@return any
local function option(who, name, value, rule)
   return check.options(who, check.is_plain(value) and value or { [name] = value }, { [name] = rule })[name]
end

--- The rank of this process, from 0, as MPI and Slurm count.
---@return integer
function distributed.rank()
   -- A script may now exit early on this rank. The others can notice that only if it has already joined them.
   comm.open("rank")
   return comm.rank
end

--- The number of processes: the world size.
---@return integer
function distributed.size()
   return comm.size
end

--- Combines the ranks' tensors element by element, in place, and returns `x`. It records no gradient.
---@param x grain.Tensor
---@param op? "sum"|"mean"|"product"|"min"|"max"|table "sum" by default
---@return grain.Tensor x
function distributed.all_reduce(x, op)
   local who = "all_reduce"
   comm.all_reduce(who, check.argument(who, "x", x, TENSOR), option(who, "op", op, OP))
   return x
end

--- Copies a tensor, or a chain's parameters and buffers, from rank `src` to every other rank, in place.
---@generic T: grain.Tensor|grain.Chain
---@param x T
---@param src? integer|table that rank, 0 by default
---@return T x
function distributed.broadcast(x, src)
   local who = "broadcast"
   local root = option(who, "src", src, RANK)
   for _, tensor in
      ipairs(handles.is_tensor(check.argument(who, "x", x, SHARED)) and { x } or members.tensors(x))
   do
      comm.broadcast(who, tensor, root)
   end
   return x
end

--- A list of every rank's tensor, in the order of the ranks. They must have one shape and dtype.
---@param x grain.Tensor
---@return grain.Tensor[]
function distributed.all_gather(x)
   local all, list = comm.all_gather("all_gather", check.argument("all_gather", "x", x, TENSOR)), {}
   for i = 1, comm.size do
      list[i] = all[i]
   end
   return list
end

--- Waits until every rank has called it.
function distributed.barrier()
   comm.barrier("barrier")
end

return distributed
