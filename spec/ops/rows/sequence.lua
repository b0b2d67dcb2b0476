-- Attention, and the recurrent and attention chains against PyTorch's modules with the same weights.

local grain = require "grain"
local members = require "grain.chain.members"
local rows = require "spec.support.rows"
local chain, T, I, B = grain.chain, rows.T, rows.I, rows.B

--- The parameters' names in the order of PyTorch's, with a block's packed q, k and v one by one.
local function in_torch_order(model)
   local names = {}
   local function add(prefix, list)
      for name in list:gmatch("%S+") do
         names[#names + 1] = prefix .. name
      end
   end
   local CELL = "weight_ih weight_hh bias_ih bias_hh"
   local ATTENTION =
      "query.weight key.weight value.weight query.bias key.bias value.bias output.weight output.bias"
   for i = 1, model.cells and #model.cells or 0 do
      add(("cells.%d."):format(i), CELL)
      add(("reverse_cells.%d."):format(i), CELL)
   end
   add("", CELL .. " " .. ATTENTION)
   add("attention.", ATTENTION)
   add("cross_attention.", ATTENTION)
   add(
      "",
      "linear1.weight linear1.bias linear2.weight linear2.bias norm1.weight norm1.bias norm2.weight norm2.bias"
   )
   add("norm3.", "weight bias")
   return names
end

--- A row whose last input holds all the parameters of a model. `module` is the model in PyTorch, and
--- `formula` calls it as `run`. `forward` calls grain's, on the other inputs.
local function model_row(name, make, module, formula, forward, ...)
   local row, model, slots, count = { name, ... }, make(), {}, 0
   for _, path in ipairs(in_torch_order(model)) do
      local owner, key = model, path:match("[^.]+$")
      for part in path:gmatch("([^.]+)%.") do
         owner = owner and owner[tonumber(part) or part]
      end
      if owner and owner[key] then
         local shape = owner[key].shape
         slots[#slots + 1] =
            { owner, key, count + 1, owner[key]:numel(), { shape[#shape], shape[2] and shape[1] } }
         count = count + owner[key]:numel()
      end
   end
   row[#row + 1] = T(count):within(-1, 1)
   row.torch = (
      "(lambda m: (lambda run: %s)(lambda *x, **k: torch.func.functional_call(m, {n: w.view(p.shape) for (n, p), w in "
      .. "zip(m.named_parameters(), %s.split([p.numel() for p in m.parameters()]))}, x, k)))(torch.nn.%s.double())"
   ):format(formula, string.char(95 + #row), module)
   row.skip = { integer = "the input must be floating-point" }
   function row.call(...)
      local flat, own = select(-1, ...), {}
      -- The fields are swapped directly, and swapped back, so that compile and export see no change.
      for i, slot in ipairs(slots) do
         local owner, key, first, size, shape = unpack(slot)
         local fields = members.state(owner).fields
         own[i], fields[key] = fields[key], flat:narrow(1, first, size):view(shape):t()
      end
      local results = { pcall(forward, model, ...) }
      for i, slot in ipairs(slots) do
         members.state(slot[1]).fields[slot[2]] = own[i]
      end
      assert(results[1], results[2])
      return unpack(results, 2)
   end
   return row
end

local function of(class, ...)
   local arguments = { ... }
   return function()
      return class(unpack(arguments))
   end
end

local function flat(y, state)
   return y, unpack(grain.is_tensor(state) and { state } or state)
end

local function plain(model, x)
   return model(x)
end

local function from_zeros(model, x)
   return flat(model(x))
end

local function with_h(model, x, h)
   return model(x, h)
end

local UNPACK = "(lambda y, s: (y, *s))(*%s)"
local PACKED = "(lambda y, s: (torch.nn.utils.rnn.pad_packed_sequence(y, True, total_length=4)[0], %s))"
   .. "(*run(torch.nn.utils.rnn.pack_padded_sequence(a, b, True, False), %s))"
local LENGTHS = { 2, 4, 1 }
local DEEP = { layers = 2, bidirectional = true }
local SDPA, F = "scaled_dot_product_attention", "F.scaled_dot_product_attention"
local ENCODER = "TransformerEncoderLayer(4, 2, 3, 0, '%s', batch_first=True, norm_first=%s)"
local FUTURE = "torch.ones(3, 3, dtype=bool).triu(1)"

-- stylua: ignore
return {
   { SDPA, T(2, 2, 3, 4), T(2, 2, 2, 4), T(2, 2, 2, 3), torch = F .. "(a, b, c)" },
   { SDPA, T(2, 3, 2), T(2, 3, 2), T(2, 3, 2), { causal = true, scale = 0.3 }, torch = F .. "(a, b, c, is_causal=True, scale=0.3)" },
   { SDPA, T(2, 2, 2, 3), T(2, 1, 4, 3), T(2, 1, 4, 2), { causal = "bottom_right" }, torch = F .. "(a, b, c, torch.ones(2, 4, dtype=bool).tril(2))" },
   { SDPA, T(2, 4, 2), T(2, 3, 2), T(2, 3, 2), { causal = "bottom_right" }, torch = F .. "(a, b, c, torch.ones(4, 3, dtype=bool).tril(-1))" },
   { SDPA, T(2, 3, 2), T(2, 2, 2), T(2, 2, 2), { mask = B(3, 2):holding(1, 0, 0, 0, 1, 1) }, torch = F .. "(a, b, c, d)" },
   { SDPA, T(2, 3, 2), T(2, 3, 2), T(2, 3, 2), { mask = T(2, 1, 3), causal = true }, torch = F .. "(a, b, c, torch.where(" .. FUTURE .. ", -math.inf, d))" },

   model_row("recur", of(chain.LSTM, 2, 3), "LSTM(2, 3, batch_first=True)", UNPACK:format("run(a)"), from_zeros, T(2, 3, 2)),
   model_row("recur", of(chain.LSTM, 1, 1, DEEP), "LSTM(1, 1, 2, batch_first=True, bidirectional=True)", PACKED:format("*s", "(c, d)"), function(model, x, lengths, h, c)
      return flat(model(x, { h, c }, { lengths = lengths }))
   end, T(3, 4, 1), I(5, 3):holding(unpack(LENGTHS)), T(4, 3, 1), T(4, 3, 1)),
   model_row("recur", of(chain.LSTM, 1, 2, { bias = false, bidirectional = true }), "LSTM(1, 2, bias=False, batch_first=True, bidirectional=True)", UNPACK:format("run(a)"), from_zeros, T(2, 3, 1)),
   model_row("recur", of(chain.GRU, 2, 2, { layers = 2 }), "GRU(2, 2, 2, batch_first=True)", "run(a, b)", with_h, T(3, 2, 2), T(2, 3, 2)),
   model_row("recur", of(chain.GRU, 1, 2, { bidirectional = true }), "GRU(1, 2, batch_first=True, bidirectional=True)", PACKED:format("s", "None"), function(model, x, lengths)
      return model(x, nil, { lengths = lengths })
   end, T(3, 4, 1), I(5, 3):holding(unpack(LENGTHS))),
   model_row("recur", of(chain.RNN, 2, 2, DEEP), "RNN(2, 2, 2, batch_first=True, bidirectional=True)", "run(a)", plain, T(2, 3, 2)),
   model_row("recur", of(chain.RNN, 2, 3, { activation = "relu" }), "RNN(2, 3, nonlinearity='relu', batch_first=True)", "run(a, b)", with_h, T(2, 3, 2), T(1, 2, 3)),
   model_row("recur", of(chain.LSTMCell, 3, 2), "LSTMCell(3, 2)", "run(a, (b, c))", function(model, x, h, c)
      return model(x, { h, c })
   end, T(2, 3), T(2, 2), T(2, 2)),
   model_row("recur", of(chain.GRUCell, 3, 2), "GRUCell(3, 2)", "run(a, b)", with_h, T(2, 3), T(2, 2)),
   model_row("recur", of(chain.RNNCell, 3, 2), "RNNCell(3, 2)", "run(a)", plain, T(2, 3)),

   model_row("split_heads", of(chain.MultiHeadAttention, 4, 2, { causal = true }), "MultiheadAttention(4, 2, batch_first=True)", "run(a, a, a, attn_mask=" .. FUTURE .. ")[0]", plain, T(2, 3, 4)),
   model_row("split_heads", of(chain.MultiHeadAttention, 4, 2, { kdim = 3, vdim = 1 }), "MultiheadAttention(4, 2, kdim=3, vdim=1, batch_first=True)", "run(a, b, c, key_padding_mask=~d[:, 0, 0])[0]", function(model, x, key, value, mask)
      return model(x, key, value, { mask = mask })
   end, T(2, 2, 4), T(2, 3, 3), T(2, 3, 1), B(2, 1, 1, 3):holding(1, 1, 0, 1, 0, 1)),
   model_row("split_heads", of(chain.TransformerBlock, 4, 2, { hidden = 3, causal = true }), ENCODER:format("gelu", "True"), "run(a, " .. FUTURE .. ")", plain, T(1, 3, 4)),
   model_row("split_heads", of(chain.TransformerBlock, 4, 2, { hidden = 3, norm_first = false, activation = grain.relu }), ENCODER:format("relu", "False"), "run(a)", plain, T(1, 3, 4)),
   model_row("split_heads", of(chain.TransformerDecoderBlock, 2, 1, { hidden = 1, bias = false, eps = 0.5, activation = grain.relu }), "TransformerDecoderLayer(2, 1, 1, 0, layer_norm_eps=0.5, batch_first=True, norm_first=True, bias=False)", "run(a, b, torch.ones(2, 2).triu(1) > 0)", function(model, x, memory)
      return model(x, memory)
   end, T(1, 2, 2), T(1, 3, 2)),
}
