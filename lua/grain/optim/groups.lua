-- An optimizer's parameter groups: parsing them, and checking that they still match the model.

local check = require "grain.core.check"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"
local members = require "grain.chain.members"
local next = require "grain.core.next"

local groups = {}

---@class grain.Group
---@field source table the chain or list that its parameters came from
---@field parameters grain.Tensor[]
---@field overrides table<string, any>
---@field lr_scale number
---@field values number[] what the update op reads...
---@field settings table<string, grain.Tensor> ...as a tensor on each device
---@field states table<string, grain.Tensor>[] for each parameter, its count of steps and its states
---@field waiting integer[] the positions of the parameters that have no state yet
---@field updates { settings: grain.Tensor, tensors: grain.Tensor[] }[] the op's operands, for each device
---@field places any[] holder, key and value, in turn, for each member of the source

--- The parameters in a chain or in a table of chains and tensors, and the places of all members.
---@param source table
---@return grain.Tensor[], any[]
local function find_parameters(source)
   local parameters, seen, places = {}, {}, {}
   members.search(source, function(value, _, holder, key)
      local listed = holder == source and handles.is_tensor(value) and members.role(value) ~= "buffer"
      local trained = listed or members.role(value) == "parameter"
      if trained and not seen[value] then
         parameters[#parameters + 1], seen[value] = value, true
      end
      if trained or not handles.is_tensor(value) then
         local count = #places
         places[count + 1], places[count + 2], places[count + 3] = holder, key, value
      end
   end)
   return parameters, places
end
jit.off(find_parameters, true) -- a JIT trace would keep its closure alive, and so the parameters

--- A function passes, since a list of a network's layers may hold one.
local MEMBER = check.rule("a tensor, a chain or a table of those", function(value)
   return handles.is_tensor(value) or check.is_callable(value) or check.is_plain(value)
end)()

--- Converts a chain, a tensor, or a list of those to a root for `members.search`.
---@param who string
---@param params any
---@return table
function groups.source(who, params)
   if members.is_chain(params) then
      return params
   elseif handles.is_tensor(params) then
      return { params }
   elseif not check.is_plain(params) then
      errors.raise(
         "%s: expected a chain, a list of tensors or a list of groups, but got %s",
         who,
         errors.describe(params)
      )
   end
   for key, member in entries(params) do
      if check.is_plain(member) and member.params ~= nil then
         errors.raise("%s: if one entry of the list is a group, all must be", who)
      end
      check.argument(who, ("params[%s]"):format(errors.describe(key)), member, MEMBER)
   end
   return check.merge(params)
end

--- The distinct parameters of a chain, a tensor, or a list of those.
---@param who string
---@param params any
---@return grain.Tensor[]
function groups.parameters(who, params)
   local parameters = find_parameters(groups.source(who, params))
   if not parameters[1] then
      errors.raise("%s: there are no parameters", who)
   end
   return parameters
end

---@param who string
---@param params any
---@param rules table<string, grain.Rule> the options that a group may override
---@return grain.Group[]
function groups.parse(who, params, rules)
   local grouped = check.is_plain(params) and check.is_plain(params[1]) and params[1].params ~= nil
   local group_rules = { params = check.required(check.any()), lr_scale = check.nonnegative(1) }
   for name, rule in entries(rules) do
      group_rules[name] = { what = rule.what, test = rule.test }
   end
   local list, owners = {}, {}
   for i, given in ipairs(grouped and params or { { params = groups.source(who, params) } }) do
      local overrides = check.options(who, given, group_rules)
      local group = {
         source = groups.source(who, overrides.params),
         overrides = overrides,
         lr_scale = overrides.lr_scale,
         settings = {},
      }
      overrides.params, overrides.lr_scale = nil, nil
      group.parameters, group.places = find_parameters(group.source)
      for _, parameter in ipairs(group.parameters) do
         if owners[parameter] then
            errors.raise("%s: a parameter is in both group %d and group %d", who, owners[parameter], i)
         elseif not members.role(parameter) and not parameter.requires_grad then
            errors.raise("%s: a tensor in the list does not require gradients", who)
         end
         owners[parameter] = i
      end
      list[i] = group
   end
   if not next(owners) then
      errors.raise("%s: there are no parameters to train", who)
   end
   return list
end

---@param places any[]
---@return boolean
local function unmoved(places)
   for i = 1, #places, 3 do
      if places[i][places[i + 1]] ~= places[i + 2] then
         return false
      end
   end
   return true
end

--- Raises if a parameter was replaced in its chain, since the new one would silently go untrained.
---@param who string
---@param group grain.Group
function groups.verify(who, group)
   if unmoved(group.places) then
      return
   end
   local parameters, places = find_parameters(group.source)
   local present = check.set_of(parameters)
   for _, parameter in ipairs(group.parameters) do
      if not present[parameter] then
         errors.raise(
            "%s: the model's parameters were replaced after this optimizer was made; make a new one",
            who
         )
      end
   end
   group.places = places
end

return groups
