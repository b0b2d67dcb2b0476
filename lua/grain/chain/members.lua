-- What a chain holds: its mode, its hooks, its fields in order of assignment, and the parameters,
-- buffers and chains among them.

local check = require "grain.core.check"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"
local native = require "grain.ffi.native"
local origins = require "grain.ffi.origins"
local scopes = require "grain.tensor.scope"
local upcalls = require "grain.core.upcalls"

local is_tensor = handles.is_tensor

local members = {}

local DEEPEST = 500

--- The only raw key of a chain. Its fields are stored under it, so that `__newindex` sees every assignment.
local STATE = {}

---@class grain.ChainState
---@field fields table<any, any>
---@field order any[] the keys of `fields`, as first assigned
---@field ordered table<any, true>
---@field transposed? table<any, true> the fields that give their tensor with its first two axes swapped
---@field training boolean the mode in effect
---@field wants_training boolean the mode last asked for, which freezing overrides
---@field frozen boolean
---@field stays_in_eval? true the script put this very chain in eval mode, so `fit` leaves it there
---@field is_trained_whole? true LoRA trains this whole chain, and saves it with the adapters
---@field quantized? grain.Quantized what its buffers stand for, if they have replaced its `weight`
---@field computed? table<any, fun(chain: grain.Chain, key: any): any> the fields that each read computes
---@field from_adapter? table<any, true> the fields that a file of adapters set, and that go into the next
---@field is_new? true a published model's files lack this layer, so it is saved with any adapters
---@field hooks? { fn: function }[] replaced rather than changed, since a hook may remove itself
---@field version integer rises at each change to what a call does, other than of mode or of tensors' values

---@type table<grain.Tensor, "parameter"|"buffer">
local roles = setmetatable({}, { __mode = "k" })
---@type table<grain.Chain, true>
local all_chains = setmetatable({}, { __mode = "k" })

--- How many members have been added to classes, any of which may hide an inherited one.
members.added_to_classes = 0

---@type table<table, true>
members.classes = setmetatable({}, { __mode = "k" })

---@param value any
---@return boolean
function members.is_class(value)
   return members.classes[value] == true
end

---@param meta table
---@return grain.Chain
function members.new_chain(meta)
   ---@type grain.ChainState
   local state = {
      fields = {},
      order = {},
      ordered = {},
      training = true,
      wants_training = true,
      frozen = false,
      version = 0,
   }
   local chain = setmetatable({ [STATE] = state }, meta)
   handles.nursery = nil -- `clone` fills in the fields without assigning them
   all_chains[chain], scopes.holders[state.fields] = true, true
   return chain
end

---@param value any
---@return boolean
function members.is_chain(value)
   return all_chains[value] == true
end

--- The rule for an argument that must be a chain.
members.CHAIN = check.rule("a chain", members.is_chain)()

--- Whether a value is a chain of this class, or of one that extends it.
---@param value any
---@param class table
---@return boolean
function members.is_instance(value, class)
   local own = all_chains[value] and getmetatable(value).class
   while own and own ~= class do
      own = rawget(own, "super")
   end
   return own == class
end

--- Raises unless the `self` of the method `who` is of this class, or of one that extends it.
---@param who string
---@param self any
---@param class table
function members.check_self(who, self, class)
   if not members.is_instance(self, class) then
      local wanted = errors.describe(class):gsub(" class$", "")
      errors.raise("%s: 'self' must be %s, not %s", who, wanted, errors.describe(self))
   end
end

---@param chain grain.Chain
---@return grain.ChainState
function members.state(chain)
   return rawget(chain, STATE) or errors.imitation(chain)
end

---@param x grain.Tensor
---@return "parameter"|"buffer"|nil
function members.role(x)
   return roles[x]
end

---@param role "parameter"|"buffer"
---@param x grain.Tensor
---@return grain.Tensor
local function new_member(role, x)
   local member = check.argument(role, "x", x, check.tensor()):detach():keep()
   roles[member] = role
   origins.set_in_chain(member)
   -- `x` may be the weight that another layer has computed. As a member, it can be written to.
   return (native.set_computed(member, false))
end

--- Makes a parameter, which a chain trains and saves once it is assigned to a field. It shares `x`'s memory.
---@param x grain.Tensor
---@return grain.Tensor
function members.parameter(x)
   local parameter = new_member("parameter", x)
   parameter.requires_grad = true
   return parameter
end

--- Makes a buffer, which a chain saves but does not train. It shares `x`'s memory.
---@param x grain.Tensor
---@return grain.Tensor
function members.buffer(x)
   return (new_member("buffer", x))
end

--- The keys under which a table holds other tables: numbers in order, then strings sorted.
---@param holder table
---@return any[]
local function keys_of(holder)
   local keys = {}
   for key, value in entries(holder) do
      if type(value) == "table" and (type(key) == "number" or type(key) == "string") then
         keys[#keys + 1] = key
      end
   end
   table.sort(keys, function(a, b)
      if type(a) == type(b) then
         return a < b
      end
      return type(a) == "number"
   end)
   return keys
end

--- Calls `visit` for each tensor, chain and plain table inside a chain or a table, depth first, and
--- skips the inside of one for which it returns true. Something held twice is visited under both
--- names; a cycle is not followed. A transposed tie is visited as the tensor behind it.
---@param root table
---@param visit fun(value: any, name: string, holder: table, key: any, is_transposed: boolean?): boolean?
function members.search(root, visit)
   jit.off(visit) -- a JIT trace would keep this closure alive, and the model that it holds
   local inside = {}
   local function enter(value, prefix, depth)
      if depth > DEEPEST then
         errors.raise("chains and tables are nested more than %d deep", DEEPEST)
      end
      local state = all_chains[value] and members.state(value)
      local holder, transposed = state and state.fields or value, state and state.transposed
      inside[value] = true
      for _, key in ipairs(state and state.order or keys_of(holder)) do
         local member = holder[key]
         if is_tensor(member) then
            visit(member, prefix .. key, holder, key, transposed and transposed[key])
         elseif (all_chains[member] or check.is_plain(member)) and not inside[member] then
            if state and upcalls.tracer then
               upcalls.tracer.reads(value, key, member)
            end
            if visit(member, prefix .. key, holder, key) ~= true then
               enter(member, prefix .. key .. ".", depth + 1)
            end
         end
      end
      inside[value] = nil
   end
   enter(root, "", 1)
end

--- Finds the distinct members that pass `test`. Returns them, the main name of each (its first that is not a
--- transposed tie, if any), all the names of each with the main one first, and the set of transposed names.
---@param root table
---@param test fun(value: any): any
---@return any[] values, string[] names, table<any, string[]> aliases, table<string, true> transposed
local function distinct(root, test)
   local found, aliases, owners, transposed = {}, {}, {}, {}
   members.search(root, function(value, name, _, _, is_transposed)
      if not test(value) or owners[name] == value then
         return
      elseif owners[name] then
         errors.raise("two members of the chain are both named '%s'", name)
      end
      local known = aliases[value] or {}
      table.insert(known, transposed[known[1]] and not is_transposed and 1 or #known + 1, name)
      found[#found + 1], aliases[value], owners[name], transposed[name] = name, known, value, is_transposed
   end)
   local values, names = {}, {}
   for _, name in ipairs(found) do
      if aliases[owners[name]][1] == name then
         values[#values + 1], names[#names + 1] = owners[name], name
      end
   end
   return values, names, aliases, transposed
end

--- The tensors with a role, or with either, as `distinct` gives them.
---@param root table
---@param role? "parameter"|"buffer"
---@return grain.Tensor[] tensors, string[] names, table<grain.Tensor, string[]>, table<string, true>
function members.tensors(root, role)
   return distinct(root, function(value)
      return roles[value] and roles[value] == (role or roles[value])
   end)
end

--- The first parameter or buffer, without a search of the rest.
---@param root table
---@return grain.Tensor?
function members.first_tensor(root)
   local first
   members.search(root, function(value)
      first = first or (roles[value] and value)
      return first ~= nil
   end)
   return first
end

-- LuaJIT compiles the first two closures of a function as constants, and never frees what they hold. These
-- calls use those up, so that no model is kept alive by the search for its tensors.
for _ = 1, 3 do
   members.tensors({})
end

--- The parameters of the chain that the method `who` was called on.
---@param who string
---@param chain any
---@return grain.Tensor[]
function members.parameters(who, chain)
   return (members.tensors(check.argument(who, "self", chain, members.CHAIN), "parameter"))
end

--- The number of elements in all the tensors.
---@param tensors grain.Tensor[]
---@return integer
function members.count(tensors)
   local count = 0
   for _, x in ipairs(tensors) do
      count = count + x:numel()
   end
   return count
end

--- A chain, named "", and all those inside it.
---@param root grain.Chain
---@return grain.Chain[] chains, string[] names
function members.chains(root)
   local chains, names = distinct(root, members.is_chain)
   table.insert(chains, 1, root)
   table.insert(names, 1, "")
   return chains, names
end

--- The path of a stack of nested chain calls, outermost first: "MLP.fc2".
---@param nest grain.Chain[]
---@return string
function errors.chain_path(nest)
   local path, outer = "", nil
   for _, chain in ipairs(nest) do
      local field
      if all_chains[chain] and outer then
         members.search(outer, function(value, name)
            field = field or (value == chain and name)
            return #name > DEEPEST -- so as not to raise while raising
         end)
      end
      if all_chains[chain] then
         path, outer = path .. (outer and "." or "") .. (field or getmetatable(chain).__name), chain
      end
   end
   return path
end

--- Functions to call once a chain's tensors have changed device or dtype.
---@type fun()[]
members.after_move = {}

--- Calls those functions, and the `_moved` method of each chain that keeps tensors other than its members.
---@param root grain.Chain
function members.moved(root)
   for _, chain in ipairs((members.chains(root))) do
      if getmetatable(chain).class._moved then
         chain:_moved()
      end
   end
   for _, follow in ipairs(members.after_move) do
      follow()
   end
end

--- Increments the version of every chain in `root`, and of any other that is tied to one of `tensors`.
---@param root grain.Chain
---@param tensors grain.Tensor[] those of its tensors that changed
function members.bump_versions(root, tensors)
   local changed = check.merge(check.set_of(tensors), check.set_of((members.chains(root))))
   for chain in entries(all_chains) do
      local state, affected = members.state(chain), changed[chain]
      if not affected then
         members.search(chain, function(value)
            affected = affected or (is_tensor(value) and changed[value])
            return all_chains[value]
         end)
      end
      state.version = state.version + (affected and 1 or 0)
   end
end

--- Sets one chain's mode. A frozen chain remembers it, but stays in eval mode.
---@param chain grain.Chain
---@param training boolean
function members.set_mode(chain, training)
   local state = members.state(chain)
   state.wants_training, state.training = training, training and not state.frozen
end

--- Puts a model in training mode, except the chains inside it that the script has put in eval mode.
---@param root grain.Chain
function members.start_training(root)
   members.state(root).stays_in_eval = nil
   members.set_mode(root, true)
   members.search(root, function(member)
      if all_chains[member] and not members.state(member).stays_in_eval then
         members.set_mode(member, true)
      end
      return all_chains[member] and members.state(member).stays_in_eval
   end)
end

--- Puts a newly loaded model in eval mode, but lets `fit` switch it to training, even inside another model.
---@param model grain.Chain
---@return grain.Chain
function members.for_inference(model)
   members.state(model:eval()).stays_in_eval = nil
   return model
end

---@param modes table<grain.Chain, boolean>
---@param ... any what pcall returned
---@return any ...
local function restore_modes(modes, ...)
   for chain, training in entries(modes) do
      members.set_mode(chain, training)
   end
   return errors.propagate(...)
end

--- Calls `fn(...)` with all of `root` in eval mode, then gives each chain back the mode that it had.
---@param root grain.Chain
---@param fn function
---@param ... any
---@return any ...
function members.in_eval_mode(root, fn, ...)
   local modes = {}
   for _, chain in ipairs((members.chains(root))) do
      modes[chain] = members.state(chain).wants_training
      members.set_mode(chain, false)
   end
   return restore_modes(modes, pcall(fn, ...))
end

--- Returns the function that removes the hook.
---@param chain grain.Chain
---@param fn function
---@return fun()
function members.add_hook(chain, fn)
   local state, hook = members.state(chain), { fn = fn }
   local function set(present)
      local hooks = {}
      for _, other in ipairs(state.hooks or {}) do
         hooks[#hooks + 1] = other ~= hook and other or nil
      end
      hooks[#hooks + 1] = present and hook or nil
      if #hooks ~= #(state.hooks or {}) then
         state.hooks, state.version = hooks[1] and hooks, state.version + 1
      end
   end
   handles.nursery = nil -- the hook may hold new tensors
   set(true)
   return function()
      set(false)
   end
end

return members
