-- `grain.Generator`: a stream of random numbers that is independent of the devices' own.

local StateReader = require "grain.tensor.state_reader"
local check = require "grain.core.check"
local errors = require "grain.core.errors"
local modes = require "grain.ffi.modes"
local ops = require "grain.tensor.ops"
local pack = require "grain.core.pack"
local private_state = require "grain.core.private_state"
local tables = require "grain.tensor.tables"

--- A stream is an int64 tensor of a seed and a count of draws, which random kernels advance in place.
---@type table<grain.Generator, { stream: grain.Tensor }>
local states = private_state.table()

local GENERATOR = check.instance("a Generator", states)
local OPTIONS = { device = check.string("cpu") }

--- An independent stream of random numbers. Saving it stores its position.
---@class grain.Generator
local Generator = {}

--- Calls `fn(...)`, in which every random op, layer and distribution draws from this generator.
---@param fn function
---@param ... any
---@return any ...
function Generator:run(fn, ...)
   local stream = states[check.argument("run", "self", self, GENERATOR)].stream
   return modes.with("generator", stream, check.argument("run", "fn", fn, check.callable()), ...)
end

--- Starts the stream again, as `grain.seed` starts a device's.
---@param seed integer
---@return grain.Generator self
function Generator:seed(seed)
   local stream = states[check.argument("seed", "self", self, GENERATOR)].stream
   stream:copy_(tables.to_tensor({ check.argument("seed", "seed", seed, check.integer()), 0 }, "int64"))
   return self
end

---@param self grain.Generator
---@return grain.Tensor
local function stream_of(self)
   return (states[self] or errors.imitation(self)).stream
end

local meta = {
   __name = "Generator",
   __index = Generator,
   __tostring = function(self)
      return "a Generator on " .. stream_of(self).device
   end,
   __state = {
      get = function(self)
         return { stream = stream_of(self):clone() }
      end,
      prepare = function(self, content)
         local saved = StateReader.open(content, "a Generator", "stream"):tensor("stream", stream_of(self))
         return function()
            stream_of(self):copy_(saved)
         end
      end,
   },
}

--- Returns a new generator. Without a seed, it draws one. Pass it as the option `generator` of a random op,
--- or call its `run`.
---@param seed? integer
---@param options? { device?: string }
---@return grain.Generator
local function new(seed, options)
   if options == nil and check.is_plain(seed) then
      seed, options = nil, seed
   end
   local device = check.options("Generator", options, OPTIONS).device
   seed = seed == nil and ops.randint(0, 2 ^ 53, {}):item() or seed
   local stream = tables.to_tensor({ check.argument("Generator", "seed", seed, check.integer()), 0 }, "int64")
   return private_state.attach(states, setmetatable({}, meta), { stream = stream:to(device):keep() })
end

--- Calls a random op whose options, the last of its arguments, name a generator.
---@param name string
---@param op function
---@param ... any
---@return any ...
local function call_op(name, op, ...)
   local arguments = pack(...)
   local options = check.merge(arguments[arguments.n])
   local generator = check.argument(name, "generator", options.generator, GENERATOR)
   options.generator = nil
   arguments[arguments.n] = check.names(options)[1] and options or nil
   return Generator.run(generator, op, unpack(arguments, 1, arguments.n))
end

return { Generator = new, call_op = call_op }
