-- What an example may use without defining. Each line that it needs is put before it.

local LINES = [[
local x = grain.tensor({ -1, 0.5, 2 })
local y = grain.tensor({ 1, 0.5, 4 })
local p = grain.tensor({ 0.1, 0.5, 0.9 })
local m = grain.tensor({ { 1, 2, 3 }, { 4, 5, 6 } })
local a = grain.tensor({ { 4, 2 }, { 2, 5 } })
local w = grain.tensor({ 1, 2 }, { requires_grad = true })
local ids = grain.tensor({ 2, 0, 2 }, { dtype = "int64" })
local logits = grain.tensor({ { 2, 1, 0 }, { 0, 1, 3 }, { 1, 2, 0 } })
local labels = grain.tensor({ 0, 2, 0 }, { dtype = "int64" })
local yes_no = grain.tensor({ 0, 1, 1 })
local signs = grain.tensor({ 1, -1, 1 })
local batch = grain.randn(8, 3)
local sequences = grain.randn(2, 5, 8)
local signals = grain.randn(2, 3, 8)
local images = grain.randn(2, 3, 8, 8)
local volumes = grain.randn(2, 3, 8, 8, 8)
local image = grain.rand(3, 32, 32)
local model = chain.Linear(3, 2)
local net = chain.Sequential({ chain.Linear(3, 4), grain.relu, chain.Linear(4, 2) })
local opt = optim.SGD(model, { lr = 0.1 })
local dataset = { grain.randn(20, 3), grain.randint(0, 2, { 20 }) }
local loader = data.loader(dataset, { batch_size = 5 })
local distributions = grain.distributions
local symbol = grain.symbol
local input = symbol.variable("x")
local product = input:matmul(symbol.variable("w"))
local transforms = data.transforms
local gpt = grain.models.GPT2({ vocab_size = 50, n_positions = 16, n_embd = 8, n_layer = 1, n_head = 2 })
local tokenizer = grain.models.tokenizer("gpt2")
local vocabulary = data.Vocabulary("hello")
]]

local fixtures = {
   frame = [[
local file = assert(io.open("wine.csv", "w"))
file:write("acid,sugar,colour\n7.5,2,red\n6,,white\n")
file:close()
local frame = data.read_csv("wine.csv")]],
   pets = [[
os.execute("mkdir -p pets/cat")
data.write_image(image, "pets/cat/1.png")
local pets = data.image_folder("pets", { resize = 16, crop = 16 })]],
   stream = [[
grain.save({ inputs = batch }, "big.h5")
local stream = data.stream("big.h5", { "inputs" })]],
   history = [[
local history = grain.fit(model, { data = loader, loss = grain.cross_entropy, optimizer = opt })]],
}
for line, name in LINES:gmatch("(local ([%w_]+)[^\n]*)") do
   fixtures[name] = line
end
return fixtures
