-- Classifies the nodes of a graph from a few labels, with graph attention (Velickovic et al., 2018).
--
-- The graph has communities: a node links mostly to its own. A node's features say little about which that
-- is, so a model does well only if it gathers evidence along the edges.

local grain = require "grain"
local chain, optim = grain.chain, grain.optim

local NODES, CLASSES, FEATURES, LABELLED = 1000, 5, 16, 100
local CHANCE_WITHIN, CHANCE_BETWEEN, SIGNAL = 0.05, 0.003, 0.3

local steps = grain.options({
   "Classifies the nodes of a graph.",
   steps = { default = 200, type = "integer", min = 1, position = 1, help = "updates to make" },
}).steps
grain.seed(1)

local labels = grain.randint(0, CLASSES, { NODES })
local features = SIGNAL * grain.randn(CLASSES, FEATURES)[labels] + grain.randn(NODES, FEATURES)

--- A graph is a list of edges, as the indices of their sources and targets. Each node links to itself.
local function edges_of(adjacent)
   local sources, targets = adjacent:logical_or(grain.eye(NODES)):nonzero():unbind(2)
   return { sources = sources, targets = targets }
end

local chances = grain.where(labels:unsqueeze(2):eq(labels), CHANCE_WITHIN, CHANCE_BETWEEN)
local links = chances:bernoulli():triu(1)
local graph = edges_of(links + links:t())

--- Adds up the rows of the edges that share a target.
local function sum_by_target(values, edges)
   local shape = values.shape
   shape[1] = NODES
   return grain.zeros(shape):index_add(1, edges.targets, values)
end

--- A softmax over the edges that share a target. Each target's largest score is taken off, lest exp overflow.
local function softmax_by_target(scores, edges)
   local index = edges.targets:unsqueeze(2):expand(scores.shape)
   local largest =
      grain.full({ NODES, scores:size(2) }, -math.huge):scatter_reduce(1, index, scores:detach(), "amax")
   local weights = (scores - largest[edges.targets]):exp()
   return weights / sum_by_target(weights, edges)[edges.targets]
end

local GraphAttention = grain.Chain:extend("GraphAttention")

function GraphAttention:init(inputs, heads, width)
   self.heads = heads
   self.project = chain.Linear(inputs, heads * width)
   self.as_source = grain.parameter(0.1 * grain.randn(heads, width))
   self.as_target = grain.parameter(0.1 * grain.randn(heads, width))
end

function GraphAttention:forward(x, edges)
   local h = self.project(x):view(NODES, self.heads, -1)
   local scores = (h * self.as_source):sum(3)[edges.sources] + (h * self.as_target):sum(3)[edges.targets]
   local weights = softmax_by_target(scores:leaky_relu(0.2), edges)
   return sum_by_target(weights:unsqueeze(3) * h[edges.sources], edges):flatten(2)
end

local Network = grain.Chain:extend("Network")

function Network:init()
   self.first = GraphAttention(FEATURES, 4, 8)
   self.dropout = chain.Dropout(0.5)
   self.second = GraphAttention(32, 1, CLASSES)
end

function Network:forward(x, edges)
   return self.second(self.dropout(self.first(x, edges):elu()), edges)
end

--- Trains on the labels of the first nodes, and returns the accuracy on the others.
local function accuracy_with(edges)
   local model, known, hidden = Network(), { { 1, LABELLED } }, { { LABELLED + 1, NODES } }
   local opt = optim.AdamW(model, { lr = 0.02, weight_decay = 0.5 })
   for _ = 1, steps do
      opt:zero_grad()
      grain.cross_entropy(model(features, edges)[known], labels[known]):backward()
      opt:step()
   end
   return grain.metrics.accuracy(grain.no_grad(model:eval(), features, edges)[hidden], labels[hidden])
end

print(("%d nodes, %d edges, %d labels"):format(NODES, links:sum():item(), LABELLED))
local line = "accuracy on the other nodes: %.1f%% (without the edges, %.1f%%)"
print(line:format(100 * accuracy_with(graph), 100 * accuracy_with(edges_of(links:zeros_like()))))
