-- The translator of `recur`, which is one direction of one layer of an RNN, a GRU or an LSTM.

local Call = require "grain.onnx.call"

local X, WEIGHT_IH, WEIGHT_HH, BIAS_IH, BIAS_HH, H, C, LENGTHS = 1, 2, 3, 4, 5, 6, 7, 8

--- Where each of ONNX's gates is among grain's.
local GATES = { rnn = { 0 }, gru = { 1, 0, 2 }, lstm = { 0, 3, 1, 2 } }
--- ONNX's name, and then its alpha and beta.
local ACTIVATIONS = {
   tanh = { "Tanh" },
   sigmoid = { "Sigmoid" },
   relu = { "Relu" },
   hard_sigmoid = { "HardSigmoid", 1 / 6, 0.5 },
   identity = { "Affine", 1, 0 },
}

---@param args table
---@param units integer
---@return table
local function attributes_of(args, units)
   local names, alphas, betas = {}, {}, {}
   local in_order = { args.gate_activation, args.activation, args.activation }
   if args.cell == "rnn" then
      in_order = { args.activation }
   elseif args.cell == "gru" then
      in_order = { args.gate_activation, args.activation }
   end
   for i, activation in ipairs(in_order) do
      local name, alpha, beta = unpack(ACTIVATIONS[activation])
      names[i] = name
      if alpha then
         table.insert(alphas, alpha)
         table.insert(betas, beta)
      end
   end
   return {
      hidden_size = units,
      direction = args.reverse and "reverse" or nil,
      activations = names,
      activation_alpha = alphas[1] and alphas,
      activation_beta = betas[1] and betas,
      linear_before_reset = args.cell == "gru" and 1 or nil,
   }
end

--- W, R and B.
---@param c grain.OnnxCall
---@param units integer
---@return string, string, string
local function weights_of(c, units)
   local g, gates = c.g, GATES[c.args.cell]
   local function reordered(x, rest)
      x = g:add("Gather", { g:add("Reshape", { x, { #gates, units, -1 } }), gates })
      return (g:add("Reshape", { x, { 1, #gates * units, rest } }))
   end
   local function bias(i)
      return reordered(c:operand(i) or c:full({ #gates * units }, 0, c.outputs[1].dtype))
   end
   local w, r = g:add("Transpose", { c:operand(WEIGHT_IH) }), g:add("Transpose", { c:operand(WEIGHT_HH) })
   return reordered(w, -1),
      reordered(r, -1),
      (g:add("Concat", { bias(BIAS_IH), bias(BIAS_HH) }, { axis = 1 }))
end

--- Without slots there is no axis of time. ONNX has time first.
---@param c grain.OnnxCall
---@return string ...
local function recur(c)
   local g, args, units = c.g, c.args, c.inputs[WEIGHT_HH].shape[1]
   local is_sequence, dtype = args.slots ~= 0, Call.wide(c.outputs[1].dtype)
   local x = is_sequence and g:add("Transpose", { c:operand(X) }, { perm = { 1, 0, 2 } })
      or g:add("Unsqueeze", { c:operand(X), { 0 } })
   local w, r, b = weights_of(c, units)
   local inputs, dtypes = { x, w, r, b, c:input(LENGTHS, "int32") }, { dtype }
   for i = H, args.cell == "lstm" and C or H do
      local state = c:operand(i)
      if not state then
         inputs[i] = false
      elseif is_sequence then
         inputs[i] = g:add("Gather", { state, { args.slot } })
      else
         inputs[i] = g:add("Unsqueeze", { state, { 0 } })
      end
      dtypes[#dtypes + 1] = dtype
   end
   local results = { g:add(args.cell:upper(), inputs, attributes_of(args, units), dtypes) }
   results[1] = g:add("Transpose", { g:add("Squeeze", { results[1], { 1 } }) }, { perm = { 1, 0, 2 } })
   for i = 2, #results do
      local initial = inputs[H + i - 2]
      if initial and inputs[5] then -- a sample of no steps keeps its state, where ONNX gives zeros
         results[i] = g:add(
            "Where",
            { g:add("Unsqueeze", { g:add("Equal", { inputs[5], 0 }), { 1 } }), initial, results[i] }
         )
      end
      results[i] = g:add("Squeeze", { results[i], { 0 } })
   end
   return unpack(results, is_sequence and 1 or 2)
end

return { recur = recur }
