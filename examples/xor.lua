-- Learns exclusive or from random batches of four, until the running loss is under 0.1.

local grain = require "grain"
local chain = grain.chain

local options = grain.options({
   "Learns exclusive or.",
   seed = { default = 1, type = "integer", position = 1, help = "of the weights and the batches" },
})

grain.seed(options.seed)
local model = chain.Sequential({ chain.Linear(2, 8), grain.tanh, chain.Linear(8, 1), grain.sigmoid })
local opt = grain.optim.SGD(model, { lr = 0.1, momentum = 0.9, nesterov = true })

local steps, running = 0, math.log(2) -- the loss of a guess
while running >= 0.1 do
   assert(steps < 3000, "XOR was not learnt in 3,000 steps")
   local x = grain.randint(0, 2, { 4, 2 }):to("float32")
   local y = x:sum(2, { keepdim = true }) % 2

   opt:zero_grad()
   local loss = grain.binary_cross_entropy(model(x), y)
   loss:backward()
   opt:step()
   steps, running = steps + 1, 0.99 * running + 0.01 * loss:item()
end

print(("running loss %.4f after %d steps"):format(running, steps))
for _, bits in ipairs({ { 0, 0 }, { 0, 1 }, { 1, 0 }, { 1, 1 } }) do
   print(("%d xor %d = %.3f"):format(bits[1], bits[2], model(grain.tensor({ bits })):item()))
end
