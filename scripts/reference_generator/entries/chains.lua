-- Layers, their methods and their initializers.
-- luacheck: no max line length

local comments = require "scripts.reference_generator.comments"
local describe = require "scripts.reference_generator.describe"
local entries = require "grain.core.entries"

--- A chain that only applies an op takes its description and defaults from the op.
local function from_op(class)
   local layer = type(class) == "table" and comments.upvalue(class.init, "layer")
   if not layer then
      return {}
   end
   local name, schema = describe.op(layer.op)
   local args, tensors = {}, {}
   for i, argument in ipairs(layer.arguments or {}) do
      args[i] = argument .. "? any"
   end
   args[#args + 1] = next(layer.options or {}) and "options? table"
   for i = 1, layer.inputs or 1 do
      tensors[i] = schema.parameters[i].name
   end
   local text = ("%s It applies `grain.%s` to `%s`."):format(schema.doc, name, table.concat(tensors, "`, `"))
   return { text = text, args = args, by_name = true, schema = schema }
end

local TRACKING = { "channels integer", "options? table" }

local layers = {
   Linear = "chain.Linear(3, 2)(batch)",
   Embedding = "chain.Embedding(10, 4)(ids)",
   Sequential = {
      "chain.Sequential({ chain.Linear(3, 4), grain.relu, chain.Linear(4, 2) })(batch)",
      makes = "grain.Sequential",
   },
   Identity = "chain.Identity()(x)",
   Flatten = {
      "chain.Flatten()(images)",
      text = "Flattens a range of axes into one: by default, all but the batch axis.",
   },
   Dropout = "chain.Dropout(0.1)(batch)",
   Dropout1d = {
      "chain.Dropout1d(0.1)(signals)",
      text = "In training mode, zeroes each channel with probability `p` and scales up the rest.",
   },
   Dropout2d = {
      "chain.Dropout2d(0.1)(images)",
      text = "In training mode, zeroes each channel with probability `p` and scales up the rest.",
   },
   Dropout3d = {
      "chain.Dropout3d(0.1)(volumes)",
      text = "In training mode, zeroes each channel with probability `p` and scales up the rest.",
   },
   PixelShuffle = "chain.PixelShuffle(2)(grain.randn(2, 12, 4, 4))",
   PixelUnshuffle = "chain.PixelUnshuffle(2)(images)",
   Upsample = "chain.Upsample({ scale_factor = 2 })(images)",
   Correlation = "chain.Correlation({ max_displacement = 1, pad_size = 1 })(images, images)",
   SumPool = "chain.SumPool(2)(images)",
   GlobalAvgPool = "chain.GlobalAvgPool()(images)",
   GlobalMaxPool = "chain.GlobalMaxPool()(images)",
   LayerNorm = "chain.LayerNorm(3)(m)",
   RMSNorm = "chain.RMSNorm(3)(m)",
   GroupNorm = "chain.GroupNorm(3, 3)(images)",
   LocalResponseNorm = "chain.LocalResponseNorm(3)(images)",
   Normalize = "chain.Normalize()(m)",
   MultiHeadAttention = {
      "chain.MultiHeadAttention(8, 2, { causal = true })(sequences)",
      guide = "sequences.md",
   },
   TransformerBlock = { "chain.TransformerBlock(8, 2)(sequences)", guide = "sequences.md" },
   TransformerDecoderBlock = {
      "chain.TransformerDecoderBlock(8, 2)(sequences, grain.randn(2, 7, 8))",
      guide = "sequences.md",
   },
   weight_norm = "chain.weight_norm(model)(batch)",
   spectral_norm = "chain.spectral_norm(model)(batch)",
   remove_weight_norm = "chain.remove_weight_norm(chain.weight_norm(model))(batch)",
   tie = 'local decoder = chain.Linear(2, 3)\nchain.tie(decoder, "weight", model, "weight", { transpose = true });',
}

for rank, input in entries({ [""] = "images", ["1d"] = "signals", ["2d"] = "images", ["3d"] = "volumes" }) do
   local function use(name, arguments)
      return ("chain.%s%s(%s)(%s)"):format(name, rank, arguments, input)
   end
   local kernel = rank == "" and "{ 3, 3 }" or "3"
   local fixed = rank ~= ""
      and (" The number of spatial axes is %s, and a single size applies to them all."):format(rank:sub(1, 1))
   layers["Conv" .. rank] = { use("Conv", "3, 4, " .. kernel .. ", { padding = 1 }"), more = fixed }
   layers["ConvTranspose" .. rank] =
      { use("ConvTranspose", "3, 4, " .. kernel .. ", { stride = 2 }"), more = fixed }
   for _, name in ipairs({ "MaxPool", "AvgPool", "AdaptiveMaxPool", "AdaptiveAvgPool" }) do
      layers[name .. rank] = use(name, "2")
   end
   layers["BatchNorm" .. rank] = {
      use("BatchNorm", "3"),
      args = TRACKING,
      text = "Normalises each channel, with the batch's statistics in training mode and running statistics otherwise.",
   }
   layers["InstanceNorm" .. rank] =
      { use("InstanceNorm", "3"), args = TRACKING, text = "Normalises each channel of each sample." }
end

for name, kind in entries({
   RNN = "An Elman RNN",
   LSTM = "An LSTM (long short-term memory)",
   GRU = "A GRU (gated recurrent unit)",
}) do
   layers[name] = {
      ("local layer = chain.%s(8, 16, { layers = 2 })\nlocal output, state = layer(sequences)\noutput"):format(
         name
      ),
      text = kind .. " that runs over whole sequences.",
      guide = "sequences.md",
   }
   layers[name .. "Cell"] = {
      ("chain.%sCell(3, 16)(batch)"):format(name),
      text = kind .. " cell, which computes one time step.",
      guide = "sequences.md",
   }
end

local activations =
   { LeakyReLU = "chain.LeakyReLU(0.1)(x)", RReLU = "chain.RReLU(0.1, 0.3)(batch)", GLU = "chain.GLU()(a)" }
for name in
   ("ReLU PReLU ELU SELU GELU SiLU Softplus Hardtanh Sigmoid LogSigmoid Tanh Softmax LogSoftmax ReLU6 CELU Mish Hardsigmoid Hardswish"):gmatch(
      "%S+"
   )
do
   activations[name] = ("chain.%s()(x)"):format(name)
end

local losses = {
   MSE = "chain.MSE()(x, y)",
   L1 = 'chain.L1({ reduction = "sum" })(x, y)',
   Huber = "chain.Huber({ delta = 0.5 })(x, y)",
   SmoothL1 = "chain.SmoothL1()(x, y)",
   CrossEntropy = "chain.CrossEntropy({ label_smoothing = 0.1 })(logits, labels)",
   NLL = "chain.NLL()(logits:log_softmax(), labels)",
   MultiMargin = "chain.MultiMargin()(logits, labels)",
   BCE = "chain.BCE()(p, yes_no)",
   BCEWithLogits = "chain.BCEWithLogits()(x, yes_no)",
   KLDiv = 'chain.KLDiv({ reduction = "sum" })(x:log_softmax(), y:softmax())',
   HingeEmbedding = "chain.HingeEmbedding()(y, signs)",
   MarginRanking = "chain.MarginRanking({ margin = 1 })(x, y, signs)",
   CosineEmbedding = "chain.CosineEmbedding()(logits, logits:t(), signs)",
   CTC = "chain.CTC()(grain.randn(5, 2, 4):log_softmax(), grain.ones(2, 2), grain.full({ 2 }, 5), grain.full({ 2 }, 2))",
}

local SCALE = [[
local Scale = grain.Chain:extend("Scale")
function Scale:init(width) self.scale = grain.parameter(grain.full({ width }, 2)) end
function Scale:forward(t) return t * self.scale end
Scale(3)(x)]]

local initializers = {
   zeros = { "grain.init.zeros(model.bias)", text = "Fills with zeros." },
   ones = { "grain.init.ones(model.bias)", text = "Fills with ones." },
   trunc_normal = "grain.init.trunc_normal(model.weight, 0, 0.02, -0.04, 0.04)",
   constant = { "grain.init.constant(model.bias, 0.1)", text = "Fills with one value." },
   uniform = { "grain.init.uniform(model.weight, -0.1, 0.1)", text = "Fills with uniform random numbers." },
   normal = { "grain.init.normal(model.weight, 0, 0.02)", text = "Fills with normal random numbers." },
   orthogonal = "grain.init.orthogonal(model.weight)",
}
for name, scale in entries({ glorot = 1, he = 2, lecun = 1 }) do
   for _, kind in ipairs({ "uniform", "normal" }) do
      initializers[name .. "_" .. kind] = {
         ("grain.init.%s_%s(model.weight)"):format(name, kind),
         text = ("Fills with %s random numbers of mean 0 and variance `%d * gain^2 / fan`."):format(
            kind,
            scale
         ),
         args = { "x grain.Tensor", "options? table" },
         returns = "grain.Tensor",
      }
   end
end

return {
   title = "Chains",
   holds = "Layers, losses as chains, the methods of every model, and initializers",
   guide = "chains.md",
   {
      title = "Defining a chain",
      of = "grain",
      entries = {
         Chain = {
            SCALE,
            type = "grain.Chain",
            text = "The base class of every layer and model. See `Chain` for its methods.",
         },
         parameter = SCALE,
         buffer = "model.mean = grain.buffer(grain.zeros(3))",
      },
   },
   {
      class = "Chain",
      sample = "grain.Chain()",
      text = "A layer or a model. Calling it runs `forward`.",
      entries = {
         extend = SCALE,
         init = { SCALE, args = { "... any" } },
         forward = SCALE,
         parameters = {
            "#net:parameters()",
            text = "A list of the parameters, in which a tied one appears once.",
         },
         parameter_table = "model:parameter_table().weight.shape",
         named_parameters = "for name, parameter in net:named_parameters() do print(name, parameter:numel()) end",
         named_buffers = {
            "for name in chain.BatchNorm(3):named_buffers() do print(name) end",
            text = "Iterates over names and buffers, in the order of assignment.",
         },
         buffers = "#chain.BatchNorm(3):buffers()",
         named_chains = "for name, layer in net:named_chains() do print(name, #layer:parameters()) end",
         zero_grad = { "model:zero_grad();", text = "Clears the gradients of its parameters." },
         reset_parameters = "net:reset_parameters();",
         flat_parameters = "model:flat_parameters()",
         flat_gradients = {
            "model(batch):sum():backward()\nmodel:flat_gradients()",
            text = "A copy of the gradients, laid out as `flat_parameters` is, with zeros for a parameter that has none.",
         },
         set_flat_parameters = {
            "model:set_flat_parameters(grain.zeros(8));",
            text = "Copies a vector like that of `flat_parameters` into the parameters, each of which keeps its identity.",
         },
         on_forward = "local remove = net[1]:on_forward(function(_, _, output) print(output:std()) end)\nnet(batch)\nremove()",
         summary = "print(net:summary(batch))",
         train = "model:train().training",
         eval = { "model:eval().training", text = "Puts this chain and all inside it in evaluation mode." },
         freeze = "net[1]:freeze().weight.requires_grad",
         unfreeze = "net:freeze():unfreeze()[1].weight.requires_grad",
         to = 'model:to("float64").weight.dtype',
         clone = "model:clone().weight:equal(model.weight)",
         copy_ = "model:copy_(chain.Linear(3, 2));",
         save = 'model:save("model.h5");',
         load = {
            'model:save("model.h5")\nchain.Linear(3, 2):load("model.h5");',
            without = { "attributes", "into", "slice" },
            text = "Reads its parameters and buffers from a file, all or nothing. Returns the missing and the unexpected names. Either is an error unless `strict = false`.",
         },
      },
   },
   {
      title = "Layers",
      of = "grain.chain",
      guide = "layers.md",
      text = "The built-in layers.",
      common = from_op,
      entries = layers,
   },
   {
      class = "Sequential",
      parent = "Chain",
      sample = "net",
      entries = { append = { "net:append(grain.sigmoid);", text = "Adds a chain or a function at the end." } },
   },
   { title = "Activations", of = "grain.chain", common = from_op, entries = activations },
   { title = "Losses", of = "grain.chain", guide = "layers.md", common = from_op, entries = losses },
   {
      of = "grain.init",
      text = "Parameter initializers. Each fills a tensor in place and returns it.",
      entries = initializers,
   },
}
