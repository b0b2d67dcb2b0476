-- Symbols, and how every op comes to accept them: C refuses one, and the call becomes a node.

local check = require "grain.core.check"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local graph = require "grain.symbol.graph"
local handles = require "grain.ffi.handles"
local invoke = require "grain.ffi.invoke"
local members = require "grain.chain.members"
local modes = require "grain.ffi.modes"
local no_yield = require "grain.core.no_yield"
local ops = require "grain.tensor.ops"
local schemas = require "grain.ffi.schemas"
local subscript = require "grain.tensor.subscript"
local symbols = require "grain.ffi.symbols"
local transposed = require "grain.chain.transposed"

jit.off(true, true) -- compiled code may drop a stand-in before C has seen it

local is_tensor = handles.is_tensor

local expression = {}

---@class grain.Symbol
---@field [any] any the ops and its own methods, and subscripts

--- The metatable of every symbol, and its own methods, which grain.symbol fills in.
---@type table<string, any>, table<string, function>
local Symbol, methods = { __name = "symbol" }, {}
expression.Symbol, expression.methods = Symbol, methods

--- The one real key of a symbol: its list of references.
local OUTPUTS = {}

---@param value any
---@return boolean
local function is_symbol(value)
   return getmetatable(value) == Symbol and rawget(value, OUTPUTS) ~= nil
end
expression.is_symbol, invoke.is_symbol = is_symbol, is_symbol
expression.SYMBOL = check.rule("a symbol", is_symbol)()

---@param outputs grain.Ref[]
---@return grain.Symbol
function expression.group(outputs)
   return setmetatable({ [OUTPUTS] = outputs }, Symbol)
end

--- A symbol for each of a node's results.
---@param node grain.Node
---@return grain.Symbol[]
function expression.results(node)
   local list = {}
   for i = 1, node.results do
      list[i] = expression.group({ graph.ref(node, i) })
   end
   return list
end

---@param who string
---@param symbol grain.Symbol
---@return grain.Ref[]
function expression.outputs(who, symbol)
   return rawget(check.argument(who, "self", symbol, expression.SYMBOL), OUTPUTS)
end

---@param who string
---@param symbol grain.Symbol
---@return grain.Ref
function expression.only_output(who, symbol)
   local outputs = expression.outputs(who, symbol)
   if #outputs ~= 1 then
      errors.raise("%s: this symbol is a group of %d; pick one with output(i)", who, #outputs)
   end
   return outputs[1]
end

-- Operands -------------------------------------------------------------------------------------

--- Tensors that take a symbol's place in a subscript, or while C matches a call's arguments.
---@type table<grain.Tensor, grain.Symbol>
local standing_for = setmetatable({}, { __mode = "k" })

---@param values table
---@return table
local function with_stand_ins(values)
   return graph.map(values, is_symbol, function(symbol)
      local x = symbols.placeholder({}, "int64")
      standing_for[x] = symbol
      return x
   end)
end

--- The outermost and the innermost of the chains that are running.
---@return grain.Chain?, grain.Chain?
local function running_chains()
   local outermost, innermost
   for level = 2, math.huge do
      local frame = debug.getinfo(level, "f")
      if not frame then
         break
      elseif frame.func == errors.chain_call then
         outermost = select(2, debug.getlocal(level, 1))
         innermost = innermost or outermost
      end
   end
   return outermost, innermost
end

--- The names of each running chain's tensors, found once for each call of `apply`.
---@type table<grain.Chain, table<grain.Tensor, string[]>>
local paths = {}

---@param x grain.Tensor
---@return grain.Node
local function leaf_for(x)
   local root = members.role(x) and running_chains()
   local known = root and paths[root] or {}
   if root and not known[x] then
      known = select(3, members.tensors(root))
      paths[root] = invoke.observer and known
   end
   return graph.leaf(x, known[x] and root, known[x] and known[x][1])
end

---@param value any
---@return boolean
local function is_operand(value)
   return is_symbol(value) or is_tensor(value)
end
expression.is_operand = is_operand

---@param who string
---@param operand grain.Symbol|grain.Tensor
---@return grain.Ref
function expression.ref_to(who, operand)
   ---@type any
   local x = standing_for[operand] or operand
   if is_symbol(x) then
      return expression.only_output(who, x)
   elseif transposed.source(x) then
      return expression.only_output(who, expression.of(transposed.source(x)):transpose(1, 2))
   elseif not symbols.is_leaf(x) then
      errors.raise(
         "%s: a tensor here was computed from parameters alone, so the symbol could not train them; "
            .. "use symbol.apply(model, ...), or detach it",
         who
      )
   end
   return graph.ref(leaf_for(x))
end

---@param x any a tensor
---@return grain.Symbol
function expression.of(x)
   return expression.group({ expression.ref_to("symbol", x) })
end

-- Calls ----------------------------------------------------------------------------------------

---@param args table
---@return integer
local function one_for_each_tensor(args)
   return #args.tensors
end

---@param args table
---@return integer
local function with_extras(args)
   return 1
      + (args.return_indices and 1 or 0)
      + (args.return_inverse and 1 or 0)
      + (args.return_counts and 1 or 0)
end

--- Lua must know how many symbols to return before any shape is known. The evaluator checks the count, and
--- `results` corrects it for an op that is not here.
---@type table<string, integer|fun(args: table): integer>
local RESULTS = {
   sort = 2,
   topk = 2,
   histogram = 2,
   aminmax = 2,
   cummax = 2,
   cummin = 2,
   kthvalue = 2,
   mode = 2,
   std_mean = 2,
   var_mean = 2,
   broadcast_tensors = one_for_each_tensor,
   meshgrid = one_for_each_tensor,
   unique = with_extras,
   unique_consecutive = with_extras,
   linalg_eig = 2,
   linalg_lu = 3,
   linalg_lu_factor = 2,
   linalg_eigh = 2,
   linalg_lstsq = 4,
   linalg_qr = 2,
   linalg_slogdet = 2,
   linalg_svd = 3,
   chunk = function(args)
      return args.chunks
   end,
   split = function(args)
      return type(args.sizes) == "table" and #args.sizes or 1
   end,
   recur = function(args)
      return (args.cell == "lstm" and 2 or 1) + ((args.slots or 0) > 0 and 1 or 0)
   end,
}
for _, rank in ipairs({ "", "1d", "2d", "3d" }) do
   RESULTS["max_pool" .. rank], RESULTS["adaptive_max_pool" .. rank] = with_extras, with_extras
end

--- Ties an op's mode to the executor's, unless the call turned it off or its chain is frozen.
---@param node grain.Node
local function follow_executor(node)
   local has, args = schemas.of(node.op).by_name, node.args or {}
   local name = has.training and "training"
      or has.use_input_stats and "use_input_stats"
      or has.dropout and "dropout"
   if not name or (has.running_mean and not args.running_mean) then
      return
   end
   local _, chain = running_chains()
   local resting = chain and not chain.training and not members.state(chain).frozen
   if name ~= "dropout" then
      args[name] = args[name] or (args[name] == nil and has[name].default == "true") or resting == true
   elseif chain and resting and type(chain.dropout) == "number" then
      args[name] = chain.dropout
   end
   node.follows = args[name] and args[name] ~= 0 and name or nil
end

--- Symbols share no memory: writing into one makes it stand for a changed copy.
---@param op string
---@param ... any
---@return grain.Symbol[]
local function call(op, ...)
   local stand_ins, first = with_stand_ins({ ... }), schemas.of(op)[1]
   local by_name = symbols.arguments_by_name(op, unpack(stand_ins, 1, select("#", ...)))
   local given = graph.map(by_name, graph.is_json_ref, function(reference)
      local x = handles.in_slot(reference.node)
      return standing_for[x] or x
   end)
   local target = graph.writes(op) and given[first]
   if target and not is_symbol(target) then
      errors.raise("%s: a symbol cannot be written into a tensor", op)
   elseif target then
      given[first] = ops.clone(target)
   end
   local args = graph.map(given, is_operand, function(operand)
      return expression.ref_to(op, operand)
   end)
   local count = RESULTS[op] or 1
   count = type(count) == "number" and count or count(args)
   if count < 1 or count > check.MOST_RESULTS then
      errors.raise("%s: a symbol cannot have %d results", op, count)
   end
   local node = graph.node({ op = op, args = args, results = count })
   node.no_grad = not modes.get("grad") or nil
   node.autocast = modes.get("autocast_off") and "float32" or nil
   follow_executor(node)
   if target then
      rawset(target, OUTPUTS, { graph.ref(node) })
   end
   return target and { target } or expression.results(node)
end

--- Whether any argument, option or member of a list passes the test.
---@param test fun(value: any): any
---@param values table
---@param depth integer
---@return boolean
local function any(test, values, depth)
   for _, value in entries(values) do
      if test(value) or (depth > 0 and check.is_plain(value) and any(test, value, depth - 1)) then
         return true
      end
   end
   return false
end

function invoke.on_refusal(op, ...)
   return any(is_symbol, { ... }, 2) and call(op, ...) or nil
end

---@param op string
---@param run function
---@param ... any
---@return any ...
local function defer_members(op, run, ...)
   if any(members.role, { ... }, 2) then
      return unpack(call(op, ...))
   end
   return run(...)
end

--- Calls a chain, making a symbol even of an op on its parameters alone.
---@param chain any a chain or a function
---@param ... any
---@return any ...
function expression.apply(chain, ...)
   local function finish(previous, ...)
      invoke.observer, paths = previous, previous and paths or {}
      return errors.propagate(...)
   end
   check.argument("apply", "chain", chain, check.callable())
   local previous = invoke.observer
   invoke.observer = defer_members
   return finish(previous, pcall(no_yield, "apply", chain, ...))
end

invoke.apply_to_symbols = expression.apply

-- Fields and operators -------------------------------------------------------------------------

local OF_TENSORS = {}
for name in ("shape ndim dtype device requires_grad size numel item totable backward"):gmatch("%S+") do
   OF_TENSORS[name] = true
end

function Symbol.__index(self, key)
   if type(key) ~= "string" then
      return (subscript.get(self, with_stand_ins({ key })[1]))
   elseif OF_TENSORS[key] then
      errors.raise("a symbol has no '%s' until it is bound; count axes from the end, or see infer_shape", key)
   end
   return methods[key] or ops.public[key]
end

function Symbol.__newindex(self, key, value)
   if type(key) == "string" then
      errors.raise("symbol: '%s' cannot be assigned; see set_attr", key)
   end
   subscript.set(self, with_stand_ins({ key })[1], value)
end

Symbol.__add, Symbol.__sub, Symbol.__mul = ops.add, ops.sub, ops.mul
Symbol.__div, Symbol.__pow, Symbol.__mod = ops.div, ops.pow, ops.remainder

function Symbol.__unm(self)
   return (ops.neg(self))
end

function Symbol.__lt()
   errors.raise("symbols cannot be compared with < or >; use a:lt(b) and its kin")
end
Symbol.__le = Symbol.__lt

return expression
