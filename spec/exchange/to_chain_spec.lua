local grain = require "grain"
local support = require "spec.exchange.support"

local to_chain = grain.torch7.to_chain

local function nn(class, fields)
   return require("grain.core.check").merge({ _class = "nn." .. class }, fields)
end

local function sequential(...)
   return nn("Sequential", { modules = { ... } })
end

describe("torch7.to_chain", function()
   local networks
   setup(function()
      networks = grain.load(support.fixture("networks.t7"))
   end)

   for _, name in ipairs({ "classifier", "branching", "text" }) do
      it("gives the outputs of a network: " .. name, function()
         assert.close(networks[name].y, to_chain(networks[name].model)(networks[name].x), 1e-5)
      end)
   end

   it("runs a graph, and ties the weights that it shared", function()
      local graph = networks.graph
      local model = to_chain(graph.model)
      assert.close(graph.y, model({ graph.x[1], graph.x[2] }), 1e-5)
      assert.equal(2, #model:parameters())
   end)

   it("ties a weight to its transpose as a transpose", function()
      local weight = grain.tensor({ { 1, 2 }, { 3, 4 } })
      local model =
         to_chain(sequential(nn("Linear", { weight = weight }), nn("Linear", { weight = weight:t() })))
      assert.close({ 10, 14 }, model(grain.tensor({ 1, 0 })))
      assert.equal(1, #model:parameters())
   end)

   it("ties a LookupTable to the Linear that shared its weight", function()
      local weight = grain.tensor({ { 1, 2 }, { 3, 4 }, { 5, 6 } })
      local model =
         to_chain(sequential(nn("LookupTable", { weight = weight }), nn("Linear", { weight = weight })))
      assert.close({ 5, 11, 17 }, model(grain.tensor({ 0 }, { dtype = "int64" })))
      assert.equal(1, #model:parameters())
   end)

   it("gives a chain of its own memory, which trains and takes any float dtype", function()
      local case = networks.classifier
      local model = to_chain(case.model, { dtype = "float64" }):train()
      grain.nll_loss(model(case.x:to("float64")), grain.tensor({ 0, 2 })):backward()
      for _, parameter in ipairs(model:parameters()) do
         assert.equal("float64", parameter.grad.dtype)
         parameter:detach():zero_()
      end
      assert.close(case.y, to_chain(case.model)(case.x), 1e-5)
   end)

   it("turns an old batch norm's running_std into a variance", function()
      local old = { running_mean = grain.zeros(1), running_std = grain.tensor({ 0.5 }), eps = 1e-5 }
      assert.close({ 3.99999 }, to_chain(nn("BatchNormalization", old)).running_var, 1e-7)
   end)

   it("does not tie old batch norms whose statistics are merely equal", function()
      local modules = {}
      for i = 1, 8 do
         modules[2 * i - 1] =
            nn("BatchNormalization", { running_mean = grain.zeros(5), running_std = grain.ones(5) })
         modules[2 * i] = { _class = "my.Collect" }
      end
      local function collect()
         collectgarbage()
         return grain.relu
      end
      local model = to_chain(sequential(unpack(modules)), { converters = { ["my.Collect"] = collect } })
      assert.equal(16, #require("grain.chain.members").tensors(model, "buffer"))
   end)

   it("lets Ctrl-C through as it is", function()
      local function interrupt()
         require("grain.ffi.library").gr_interrupt()
         return grain.relu
      end
      local net = sequential({ _class = "my.Interrupt" }, nn("Linear", { weight = grain.ones(1, 1) }))
      local _, message = pcall(to_chain, net, { converters = { ["my.Interrupt"] = interrupt } })
      assert.matches("interrupted$", message)
   end)

   it("drops whole channels in training, and scales at evaluation", function()
      local model, x = to_chain(nn("SpatialDropout", { p = 0.25 })), grain.ones(1, 400, 2, 2)
      assert.close(x * 0.75, model(x))
      grain.seed(1)
      local means = model:train()(x):mean({ 3, 4 })
      assert.close(means, means:round())
      assert.close(0.75, means:mean(), 0.1)
   end)

   it("views as Torch7 does, but keeps a batch of one", function()
      local function viewed(size, sample_rank, ...)
         local view = nn("View", { size = grain.tensor(size), numInputDims = sample_rank })
         return to_chain(view)(grain.ones(...)).shape
      end
      assert.same(
         { { 6 }, { 1, 6 }, { 4, 6 } },
         { viewed({ 6 }, nil, 2, 3), viewed({ 6 }, nil, 1, 2, 3), viewed({ 6 }, nil, 4, 2, 3) }
      )
      assert.same({ { 8, 3 }, { 4, 2, 3 } }, { viewed({ -1, 3 }, nil, 4, 6), viewed({ -1, 3 }, 1, 4, 6) })
   end)

   it("converts the small modules by their formulas", function()
      local x, y = grain.tensor({ -1, 8 }), grain.tensor({ 2, 3 })
      local image = grain.tensor({ { { { 1, 2 } } } })
      local pool, sides = { kH = 1, kW = 2, dH = 1, dW = 1 }, { pad_l = 1, pad_r = 0, pad_t = 0, pad_b = 0 }
      local cube =
         { kT = 1, kH = 1, kW = 2, dT = 1, dH = 1, dW = 1, nInputPlane = 1, nOutputPlane = 1, weight = y }
      for _, case in ipairs({
         { nn("ReLU6"), x, { 0, 6 } },
         { nn("Square"), x, { 1, 64 } },
         {
            sequential(nn("Exp"), nn("AddConstant", { constant_scalar = 1 }), nn("Log")),
            y,
            { 2.126928, 3.048587 },
         },
         { nn("SoftPlus", { beta = 1, threshold = 20 }), y, { 2.126928, 3.048587 } },
         { nn("LogSigmoid"), y, { -0.126928, -0.048587 } },
         { nn("RReLU", { lower = 0.1, upper = 0.3 }), x, { -0.2, 8 } },
         { nn("CMulTable"), { x, y }, { -2, 24 } },
         { nn("CMaxTable"), { x, y }, { 2, 8 } },
         { nn("SelectTable", { index = -1 }), { x, y }, { 2, 3 } },
         { nn("SpatialAveragePooling", pool), image, { 3 } },
         { nn("SpatialAdaptiveAveragePooling", { H = 1, W = 1 }), image, { 1.5 } },
         { nn("SpatialZeroPadding", sides), image, { 0, 1, 2 } },
         { nn("SpatialReplicationPadding", sides), image, { 1, 1, 2 } },
         { nn("SpatialSoftMax"), image, { 1, 1 } },
         { nn("VolumetricConvolution", cube), image:unsqueeze(1), { 8 } },
         { nn("VolumetricMaxPooling", cube), image:unsqueeze(1), { 2 } },
      }) do
         assert.close(case[3], to_chain(case[1])(case[2]))
      end
   end)

   it("names every class that it cannot convert, once, with its place", function()
      local model = sequential(
         nn("Tanh"),
         sequential(nn("Bilinear"), nn("Bilinear")),
         { _class = "my.Tanh" },
         nn("Linear")
      )
      assert.raises(
         "to_chain: cannot convert nn.Bilinear at 2.1 (grain has no counterpart); "
            .. "my.Tanh at 3 (grain has no counterpart); nn.Linear at 4 (it has no weight)",
         to_chain,
         model
      )
      assert.raises(
         "its bias is not a tensor of 2 elements",
         to_chain,
         nn("Linear", { weight = grain.ones(2, 2), bias = grain.ones(3) })
      )
      assert.raises("must be an nn module", to_chain, { model = model })
   end)

   it("names a field that is of the wrong kind", function()
      local weight = grain.ones(1, 1)
      for message, module in
         require "grain.core.entries"({
            ["'paddingValue' must be"] = nn("LookupTable", { weight = weight, paddingValue = "a" }),
            ["'nInputPlane' must be"] = nn("SpatialConvolution", { weight = weight, kH = 1, kW = 1 }),
            ["'bias' must be"] = nn("Linear", { weight = weight, bias = 1 }),
            ["'eps' must be"] = nn("BatchNormalization", { running_mean = weight, eps = {} }),
            ["'numInputDims' must be"] = nn("View", { size = grain.ones(1), numInputDims = true }),
            ["'permutations' must be"] = nn("Transpose", { permutations = { 1 } }),
            ["'forwardnodes' must be"] = nn("gModule"),
            ["'data' must be"] = nn("gModule", { forwardnodes = { {} } }),
            ["'outnode' must be"] = nn("gModule", { forwardnodes = {} }),
            ["nan at 1 (it is not an object)"] = sequential(0 / 0),
         })
      do
         assert.raises(message, to_chain, module)
      end
   end)

   it("takes no memory for weights that the file does not store", function()
      local expanded, empty = grain.ones(1, 1):expand(2 ^ 15, 2 ^ 16), grain.ones(2 ^ 20, 2 ^ 20, 0)
      assert.raises("the elements of its weight share memory", to_chain, nn("Linear", { weight = expanded }))
      assert.raises("it has no weight", to_chain, nn("Linear", { weight = empty }))
   end)

   it("takes converters for other classes", function()
      local function scale(module)
         return function(x)
            return x * module.factor
         end
      end
      local model = to_chain({ _class = "my.Scale", factor = 3 }, { converters = { ["my.Scale"] = scale } })
      assert.close({ 3 }, model(grain.ones(1)))
   end)

   it("refuses a model that holds itself", function()
      local loop = sequential()
      loop.modules = { loop, loop }
      assert.raises("the model holds itself", to_chain, loop)
   end)
end)
