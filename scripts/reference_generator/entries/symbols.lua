-- Symbols, their layers and executors, and exported models.

local comments = require "scripts.reference_generator.comments"
local describe = require "scripts.reference_generator.describe"

--- A layer that is one op takes its options' types and defaults from the op.
local function of_layer(builder)
   local args, build = {}, comments.upvalue(builder, "build")
   local schema = build and describe.schema(comments.upvalue(build, "op"))
   for i, name in ipairs(comments.upvalue(builder, "inputs") or {}) do
      args[i] = name .. "? any"
   end
   args[#args + 1] = "options? table"
   return args[2] and { args = args, by_name = true, returns = "grain.Symbol", schema = schema } or {}
end

local RUN = 'local run = product:bind("cpu", { x = m, w = grain.ones(3, 1) })\n'

return {
   title = "Symbols",
   holds = "Networks as expressions, their executors, and exported models",
   guide = "symbols.md",
   {
      of = "grain.symbol",
      text = "Networks as expressions, to inspect, save, and bind to tensors.",
      entries = {
         variable = 'symbol.variable("x", { shape = { -1, 3 } }):name()',
         group = "symbol.group({ input:relu(), input:tanh() }):list_outputs()",
         from_json = {
            "symbol.from_json(product:to_json()):list_inputs()",
            text = "The symbol that `to_json` wrote.",
         },
         is_symbol = { "symbol.is_symbol(input)", text = "Whether a value is a symbol." },
         apply = "symbol.apply(model, input):list_inputs()",
      },
   },
   {
      title = "Layers",
      of = "grain.symbol",
      common = of_layer,
      entries = {
         fully_connected = {
            'symbol.fully_connected(input, { outputs = 10, name = "fc" }):list_inputs()',
            text = "A fully connected layer. Like every layer, it creates the parameters that are not given.",
         },
         convolution = {
            "symbol.convolution(input, { outputs = 8, kernel = { 3, 3 } }):list_inputs()",
            text = "A convolution.",
         },
         deconvolution = {
            "symbol.deconvolution(input, { outputs = 8, kernel = { 2, 2 } }):list_inputs()",
            text = "A transposed convolution.",
         },
         pooling = {
            'local pooled = symbol.pooling(input, { type = "avg", kernel = 2, stride = 2 })',
            text = "Max, average or sum pooling.",
         },
         correlation = {
            'local match = symbol.correlation(input, symbol.variable("other"))',
            text = "`grain.correlation` as a layer.",
         },
         activation = {
            'local hidden = symbol.activation(input, { type = "relu" })',
            text = "An activation function, by name.",
         },
         leaky_relu = {
            'symbol.leaky_relu(input, { type = "prelu" }):list_inputs()',
            text = "A leaky ReLU, or one of its variants.",
         },
         softmax_activation = {
            'local probabilities = symbol.softmax_activation(input, { mode = "channel" })',
            text = "A softmax over each sample or over its channels.",
         },
         dropout = {
            "local dropped = symbol.dropout(input, { p = 0.1 })",
            text = "Zeroes random elements, in training or always.",
         },
         batch_norm = {
            "symbol.batch_norm(input):list_auxiliaries()",
            text = "Batch normalisation. Its `momentum` is the weight of the old running statistics.",
         },
         instance_norm = {
            "symbol.instance_norm(input):list_inputs()",
            text = "Normalises each channel of each sample.",
         },
         l2_normalization = {
            "local unit = symbol.l2_normalization(input)",
            text = "Divides by the Euclidean norm.",
         },
         lrn = { "local damped = symbol.lrn(input, { size = 5 })", text = "Local response normalisation." },
         softmax_output = {
            "symbol.softmax_output(input):list_inputs()",
            text = "A softmax whose gradient is that of the cross entropy with `label`.",
         },
         make_loss = {
            "local loss = symbol.make_loss(input:square())",
            text = "Returns its input, and treats it as a loss: its gradient is a constant.",
         },
         block_grad = {
            "local fixed = symbol.block_grad(input)",
            text = "Returns its input, and stops the gradient.",
         },
         custom = 'local cubed = symbol.custom(input, { op = "cube" })',
      },
   },
   {
      class = "Symbol",
      parent = "Ops",
      sample = "input",
      text = "An expression. Every op and operator takes symbols as it takes tensors.",
      has_operators = true,
      entries = {
         grad = 'product:sum():grad({ "w" }):infer_shape({ x = { 4, 3 }, w = { 3, 2 } }).w',
         results = "local first, second = input:unbind():results(2)",
         name = "product:name()",
         set_name = {
            'product:set_name("scores"):name()',
            text = "Names the symbol, and so any parameters that its layer made.",
         },
         attr = 'input:set_attr("unit", "cm"):attr("unit")',
         set_attr = { 'input:set_attr("unit", "cm"):attr()', text = "Sets an attribute; nil removes it." },
         list_inputs = { "product:list_inputs()", text = "The names of its inputs and parameters." },
         list_outputs = { "product:list_outputs()", text = "The names of its outputs." },
         list_auxiliaries = {
            "symbol.batch_norm(input):list_auxiliaries()",
            text = "The names of the states that a forward pass updates.",
         },
         output = "symbol.group({ input, product }):output(2):name()",
         internals = "product:internals():list_outputs()",
         to_json = { "print(product:to_json())", text = "The symbol as JSON." },
         to_dot = { "print(product:to_dot())", text = "The symbol as a graph for Graphviz." },
         infer_shape = "product:infer_shape({ x = { 4, 3 }, w = { 3, 2 } })",
         bind = RUN .. "run:forward()[1]",
         simple_bind = 'product:simple_bind("cpu", { x = { 4, 3 }, w = { 3, 2 } }).inputs.w.shape',
      },
   },
   {
      class = "Executor",
      sample = RUN .. "run",
      text = "A symbol that is bound to tensors.",
      entries = {
         forward = RUN .. "run:forward({ x = batch }, { train = true })[1]",
         backward = RUN .. "run:forward()\nrun:backward()\nrun.grads.w",
      },
   },
   {
      title = "Exported models",
      of = "grain",
      entries = {
         export = 'grain.export(net, batch, "exported.h5")',
         import = {
            'grain.export(net, batch, "exported.h5")\ngrain.import("exported.h5")(batch)',
            text = "An exported model, as a chain with the parameters that it had.",
         },
      },
   },
   {
      title = "ONNX",
      of = "grain.onnx",
      guide = "onnx.md",
      entries = {
         export = 'grain.onnx.export(net, batch, "exported.onnx", { dynamic = { { 1 } } })',
         load = 'grain.onnx.export(net, batch, "exported.onnx")\ngrain.onnx.load("exported.onnx")(batch)',
      },
   },
}
