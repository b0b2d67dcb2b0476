local grain = require "grain"
local help = require "grain.cli.help"
local system = require "spec.support.system"

local model = grain.chain.Sequential({ grain.chain.Linear(2, 2) })
local variables = { grain = grain, chain = grain.chain, x = grain.ones(2), model = model, f = grain.softmax }
variables.opt = grain.optim.Adam(model)
variables.schedule = grain.optim.StepLR(variables.opt, 1)

local function ask(query)
   return help.text(query, function(_, text)
      return text
   end, function(name)
      return variables[name]
   end)
end

describe("?name", function()
   it("gives an op's signature, options and example at the prompt", function()
      local output = system.run("echo '?grain.sum' | scripts/grain")
      assert.matches("^grain.sum%(x, %[axis%], %[keepdim%], %[options%]%) %-> Tensor\n", output)
      assert.matches('\n   mode +"fast"|"precise"; default "fast"\n', output)
      assert.matches("\n   print%(m:sum%(2%)%) %-%-> %[ 6  15%]\n", output)
      assert.matches("^# ", system.read(output:match("\nGuide: (/[^#\n]*)")))
   end)

   it("gives the defaults that the code has", function()
      assert.matches("\n   lr +a number of at least 0; default 0.001\n", ask("optim.Adam"))
      assert.matches("\n   negative_slope +number; default 0.01\n", ask("LeakyReLU"))
      assert.matches("\n   axis +integer; default 1\n", ask("cat"))
      assert.matches("\n   optimizer +an optimizer; required\n", ask("fit"))
   end)

   it("finds a topic by part of its name, or by what a variable holds", function()
      for query, name in pairs({
         ["conv"] = "grain.conv(",
         ["Conv"] = "grain.chain.Conv(",
         ["chain.Linear(3, 4)"] = "grain.chain.Linear(",
         ["lstm"] = "grain.chain.LSTM(",
         ["x:relu_"] = "grain.relu_(",
         ["x:item"] = "Tensor:item(",
         ["unset:sum"] = "grain.sum(",
         ["x"] = "Tensor\n",
         ["x.shape"] = "Tensor\n",
         ["f"] = "grain.softmax(",
         ["model[1]"] = "grain.chain.Linear(",
         ["model:save"] = "Chain:save(path",
         ["model:append"] = "Sequential:append(",
         ["opt:step"] = "Optimizer:step(",
         ["schedule:step"] = "Schedule:step(",
      }) do
         assert.equal(name, ask(query):sub(1, #name), query)
      end
   end)

   it("lists a module, searches, and suggests a spelling", function()
      assert.matches("Members.* AdamW, ", ask("optim"))
      assert.matches("^Topics: .*grain.kl_div", ask("Kullback"))
      assert.matches("Did you mean %?softmax$", ask("sofmax"))
      for _, query in ipairs({ "[", "%", "(", "x.", "x[0]", "a b", ":" }) do
         assert.is_string(ask(query))
      end
   end)
end)
