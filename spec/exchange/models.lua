-- grain's counterparts of the PyTorch modules in fixtures.py.

local grain = require "grain"
local chain = grain.chain

local Tied = grain.Chain:extend("Tied")

function Tied:init()
   self.embedding, self.head = chain.Embedding(4, 4), chain.Linear(4, 4, { bias = false })
   chain.tie(self.head, "weight", self.embedding, "weight", { transpose = true })
end

function Tied:forward(x)
   return self.head(self.embedding(x:argmax(-1)))
end

local Listed = grain.Chain:extend("Listed")

function Listed:init()
   self.blocks = {}
   for i = 1, 2 do
      self.blocks[i] = chain.Sequential({ chain.Linear(4, 4), grain.tanh })
   end
   self.mix, self.shift = grain.parameter(grain.ones(4, 4)), grain.buffer(grain.ones(4))
end

function Listed:forward(x)
   return self.blocks[2](self.blocks[1](x)):matmul(self.mix) + self.shift
end

local Crossed = chain.MultiHeadAttention:extend("Crossed")

function Crossed:forward(x)
   return chain.MultiHeadAttention.forward(self, x, x:narrow(3, 1, 3), x:narrow(3, 1, 2))
end

local DEEP = { layers = 2, bidirectional = true }

--- New models by name, in eval mode.
return function()
   local models = {
      linear = chain.Linear(4, 3),
      square = chain.Linear(4, 4),
      conv = chain.Sequential({
         chain.Conv2d(4, 4, { 3, 2 }, { groups = 2 }),
         chain.ConvTranspose2d(4, 4, 2, { stride = 2 }),
      }),
      flipped = chain.Conv2d(4, 2, { 3, 2 }, { flip = true }),
      norms = chain.Sequential({
         chain.BatchNorm2d(4),
         chain.PReLU(4),
         chain.GroupNorm(2, 4),
         chain.LayerNorm(5),
         chain.RMSNorm(5, { eps = 1e-5 }),
         chain.InstanceNorm2d(4, { affine = true, track_running_stats = true }),
      }),
      lstm = chain.LSTM(4, 2, DEEP),
      gru = chain.GRU(4, 2, DEEP),
      rnn = chain.RNN(4, 4, { bias = false }),
      cell = chain.LSTMCell(4, 1),
      attention = chain.MultiHeadAttention(4, 2),
      cross_attention = Crossed(4, 2, { kdim = 3, vdim = 2 }),
      transformer = chain.Sequential({
         chain.TransformerBlock(4, 2, { hidden = 4 }),
         chain.TransformerBlock(
            4,
            2,
            { hidden = 6, activation = grain.relu, norm_first = false, bias = false }
         ),
      }),
      sequential = chain.Sequential({
         chain.Linear(4, 4),
         grain.relu,
         chain.Sequential({ chain.Dropout(), chain.Linear(4, 4) }),
         chain.Linear(4, 2),
      }),
      listed = Listed(),
      tied = Tied(),
   }
   for _, model in require "grain.core.entries"(models) do
      model:eval()
   end
   return models
end
