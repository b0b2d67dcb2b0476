-- Trains an LSTM to predict the next character of a text, and prints a sample.

local grain = require "grain"
local text = dofile(arg[0]:match("^(.-)[^/]*$") .. "text.lua")
local chain = grain.chain

local BATCH, CONTEXT, HIDDEN = 16, 64, 192

local CharLSTM = grain.Chain:extend("CharLSTM")

function CharLSTM:init(characters)
   self.embedding = chain.Embedding(characters, 48)
   self.lstm = chain.LSTM(48, HIDDEN)
   self.head = chain.Linear(HIDDEN, characters)
end

function CharLSTM:forward(ids, state)
   local y, next_state = self.lstm(self.embedding(ids), state)
   return self.head(y), next_state
end

grain.seed(1)
local corpus = text.open("an LSTM", 1000, CONTEXT)
local model = CharLSTM(corpus.vocabulary:size())
print(model)

-- Truncated backpropagation: each row of the batch reads on through its own part of the text, and
-- the state carries over from step to step, though its gradient does not.
local span = corpus.train:numel() - CONTEXT
local starts, state = grain.arange(BATCH) * math.floor(span / BATCH), nil
text.train(model, corpus, 0.01, function(step)
   local x, y = text.windows(corpus.train, (starts + (step - 1) * CONTEXT) % span, CONTEXT)
   local logits, next_state = model(x, state)
   state = grain.detach(next_state)
   return logits, y
end)

state = nil
text.sample(corpus, 400, function(ids)
   local logits
   logits, state = model(grain.tensor({ { ids[#ids] } }), state)
   return logits
end)
