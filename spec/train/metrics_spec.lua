local grain = require "grain"

local metrics, tensor = grain.metrics, grain.tensor

-- The predictions are 0, 1, 1, 2, 0, 0, 0. By true class: { 2, 1, 0 }, { 1, 1, 0 } and { 1, 0, 1 }.
local scores =
   tensor({ { 3, 2, 1 }, { 2, 3, 1 }, { 1, 3, 2 }, { 1, 2, 3 }, { 3, 2, 1 }, { 3, 1, 2 }, { 3, 1, 2 } })
local labels = tensor({ 0, 0, 1, 2, 2, 1, 0 }, { dtype = "int64" })

-- Two true positives, one false positive, two false negatives and one true negative.
local chances, truths = tensor({ 0.9, 0.6, 0.7, 0.3, 0.3, 0.1 }), tensor({ 1, 1, 0, 1, 0, 1 })

describe("accuracy", function()
   it("counts the labels whose class scores highest, except ignored ones", function()
      assert.equal(4 / 7, metrics.accuracy(scores, labels))
      assert.equal(3 / 5, metrics.accuracy(scores, labels, { ignore_index = 1 }))
      assert.equal(1, metrics.accuracy(scores, tensor({ 0, -100, 1, 2, -100, -100, 0 })))
      assert.close(0 / 0, metrics.accuracy(scores, grain.full({ 7 }, -100)))
   end)

   it("takes sequences, another axis, and predicted classes", function()
      assert.equal(4 / 7, metrics.accuracy(scores:unsqueeze(1), labels:unsqueeze(1)))
      assert.equal(4 / 7, metrics.accuracy(scores:t():unsqueeze(1), labels:unsqueeze(1), { axis = 2 }))
      assert.equal(4 / 7, metrics.accuracy(scores:argmax(2), labels))
   end)

   it("thresholds binary outputs", function()
      assert.equal(0.5, metrics.accuracy(chances, truths))
      assert.equal(0.5, metrics.accuracy(chances:unsqueeze(2), truths))
      assert.equal(0.5, metrics.accuracy(chances:view(3, 2), truths:view(3, 2):to("bool")))
      assert.equal(0.5, metrics.accuracy(chances:gt(0.5), truths))
      assert.equal(2 / 6, metrics.accuracy(chances - 0.65, truths, { threshold = 0 }))
      assert.raises("for logits, set threshold = 0", metrics.accuracy, chances - 0.65, truths)
   end)

   it("explains bad input", function()
      assert.raises("need labels of shape 7, not 7x1", metrics.accuracy, scores, labels:unsqueeze(2))
      assert.raises("label 3 at position 4 is not one of 0..2", metrics.accuracy, scores, labels + 1)
      assert.raises("label 0.5 at position 1", metrics.accuracy, chances, truths / 2)
      assert.raises("have no classes", metrics.accuracy, grain.zeros(7, 0), labels)
      assert.raises("has no axis 3", metrics.accuracy, scores, labels, { axis = 3 })
      assert.raises("'labels' must be a tensor", metrics.accuracy, scores, { 1 })
   end)
end)

it("top_k counts the labels among the k highest, and gives ties and NaN no credit", function()
   assert.equal(4 / 7, metrics.top_k(scores, labels, 1))
   assert.equal(5 / 7, metrics.top_k(scores, labels, { k = 2 }))
   assert.equal(4 / 5, metrics.top_k(scores, labels, 2, { ignore_index = 1 }))
   assert.equal(1, metrics.top_k(scores, labels))
   assert.equal(3 / 7, metrics.top_k(scores * 0, labels, 1))
   assert.equal(0, metrics.top_k(scores * (0 / 0), labels, 2))
   assert.raises("a score for each of at least two classes", metrics.top_k, chances, truths)
end)

it("perplexity is the geometric mean of 1 / probability", function()
   local logits = tensor({ { 0.5, 0.25, 0.25 }, { 0.125, 0.125, 0.75 }, { 0.1, 0.1, 0.8 } }):log() + 7
   assert.close(4, metrics.perplexity(logits, tensor({ 0, 1, -100 })))
end)

it("perplexity takes probabilities that were rounded", function()
   local rounded = tensor({ { 0.333, 0.333, 0.333 }, { 0.9, 0.05, 0.05 } })
   assert.close((0.333 * 0.9) ^ -0.5, metrics.perplexity(rounded, tensor({ 0, 0 })), 1e-5)
end)

it("perplexity is not misled by a batch of logits that look like probabilities", function()
   local logits = tensor({ { 2, -1 }, { 0.25, 0.75 } })
   local result = grain.evaluate(grain.chain.Identity(), {
      data = grain.data.loader({ logits, tensor({ 0, 0 }) }, { batch_size = 1 }),
      loss = grain.cross_entropy,
      metrics = { "perplexity" },
   })
   assert.close(math.sqrt((1 + math.exp(-3)) * (1 + math.exp(0.5))), result.perplexity, 1e-5)
end)

describe("precision, recall and f1", function()
   local function all(output, target, options)
      return {
         metrics.precision(output, target, options),
         metrics.recall(output, target, options),
         metrics.f1(output, target, options),
      }
   end

   it("are of class 1 when there are two", function()
      assert.close({ 2 / 3, 2 / 4, 4 / 7 }, all(chances, truths))
      assert.close({ 2 / 3, 2 / 4, 4 / 7 }, all(grain.stack({ 1 - chances, chances }, 2), truths))
      assert.close({ 0, 0, 0 }, all(chances * 0, truths))
   end)

   it("average over more classes", function()
      local macro = { (1 / 2 + 1 / 2 + 1) / 3, (2 / 3 + 1 / 2 + 1 / 2) / 3, (4 / 7 + 1 / 2 + 2 / 3) / 3 }
      assert.close(macro, all(scores, labels))
      assert.close(macro, all(grain.cat({ scores, grain.zeros(7, 1) }, 2), labels))
      assert.close({ 4 / 7, 4 / 7, 4 / 7 }, all(scores, labels, { average = "micro" }))
      assert.close(
         { 4.5 / 7, 4 / 7, (12 / 7 + 1 + 4 / 3) / 7 },
         all(scores, labels, { average = "weighted" })
      )
      assert.raises("needs two classes, not 3", metrics.f1, scores, labels, { average = "binary" })
   end)
end)

describe("auc", function()
   it("is the share of pairs in the right order, with ties as half", function()
      assert.close(3.5 / 8, metrics.auc(chances, truths))
      assert.close(3.5 / 8, metrics.auc(chances * 50 - 20, truths))
      assert.close(3.5 / 8, metrics.auc(grain.stack({ -chances, chances }, 2), truths))
   end)

   it("averages each class against the rest", function()
      local logits =
         tensor({ { 0.6, 0.3, 0.1 }, { 0.2, 0.7, 0.1 }, { 0.3, 0.5, 0.2 }, { 0.1, 0.1, 0.8 } }):log()
      assert.close((3 / 4 + 2 / 3 + 1) / 3, metrics.auc(logits, tensor({ 0, 0, 1, 2 })))
      local tied = tensor({ { 0.4, 0.3, 0.3 }, { 0.4, 0.6, 0 }, { 0.1, 0.3, 0.6 } })
      assert.close((3 / 4 + 1 + 1) / 3, metrics.auc(tied, tensor({ 0, 1, 2 })))
   end)

   it("is NaN with one class, or with a NaN score", function()
      assert.close(0 / 0, metrics.auc(chances, grain.ones(6)))
      assert.close(0 / 0, metrics.auc(tensor({ 0 / 0, 1, 0 }), tensor({ 0, 1, 0 })))
   end)
end)

-- The expected values are scikit-learn's.
local tagged =
   tensor({ { 0.9, 0.2, 0.1 }, { 0.3, 0.8, 0.6 }, { 0.7, 0.6, 0.2 }, { 0.6, 0.1, 0.3 }, { 0.2, 0.4, 0.4 } })
local tags = tensor({ { 1, 0, 0 }, { 0, 1, 0 }, { 1, 0, 1 }, { 1, 1, 0 }, { 1, 0, 0 } })
local hot = grain.one_hot(labels, 3)

describe("several labels for each sample", function()
   it("are averaged over the labels", function()
      local expected = {
         macro = { 0.5, 0.416667, 0.452381 },
         micro = { 2 / 3, 4 / 7, 0.615385 },
         weighted = { 5 / 7, 4 / 7, 0.632653 },
      }
      for average, values in pairs(expected) do
         for _, output in ipairs({ tagged, tagged:gt(0.5), tagged:gt(0.5):to("int64") }) do
            for i, name in ipairs({ "precision", "recall", "f1" }) do
               assert.close(values[i], metrics[name](output, tags, { average = average }), 1e-5)
            end
         end
      end
      assert.close(0.615385, metrics.f1(tagged, tags), 1e-5)
      assert.close(0.5, metrics.auc(tagged, tags), 1e-5)
      assert.close(2 / 3, metrics.accuracy(tagged, tags))
   end)

   it("are told from masks by the option task", function()
      local output, target = tagged:unsqueeze(1), tags:unsqueeze(1)
      assert.raises('set task = "binary" or "multilabel"', metrics.f1, output, target, { average = "macro" })
      assert.close(0.452381, metrics.f1(output, target, { average = "macro", task = "multilabel" }), 1e-5)
      assert.close(0.660633, metrics.f1(output, target, { average = "macro", task = "binary" }), 1e-5)
      assert.close(
         0.660633,
         metrics.f1(output:unsqueeze(1), target:unsqueeze(1), { average = "macro" }),
         1e-5
      )
   end)
end)

describe("one-hot labels", function()
   it("give what their classes give, from logits or probabilities", function()
      local untied = scores + grain.arange(21):view(7, 3):sin() / 10
      for _, name in ipairs({ "accuracy", "top_k", "perplexity", "precision", "recall", "f1", "auc" }) do
         local expected = metrics[name](untied, labels)
         assert.close(expected, metrics[name](untied, hot), 1e-5)
         assert.close(expected, metrics[name](untied:softmax(2), hot:to("bool")), 1e-5)
      end
      assert.equal(4 / 7, metrics.accuracy(grain.one_hot(scores:argmax(2), 3), hot))
      assert.equal(4 / 7, metrics.accuracy(scores:t():unsqueeze(1), hot:t():unsqueeze(1)))
      assert.same(
         { { 2, 1, 0 }, { 1, 1, 0 }, { 1, 0, 1 } },
         metrics.confusion_matrix(scores, hot).counts:totable()
      )
   end)

   it("are several labels if a threshold or the task says so", function()
      assert.equal(15 / 21, metrics.accuracy(scores, hot, { threshold = 2.5 }))
      assert.equal(15 / 21, metrics.accuracy(scores:softmax(2), hot, { task = "multilabel" }))
      assert.raises("must be one-hot", metrics.top_k, tagged, tags)
      assert.raises("must be one-hot", metrics.perplexity, scores, hot * 0.7 + 0.1)
   end)
end)

it("a confusion matrix has a row for each true class, and prints", function()
   local matrix = metrics.confusion_matrix(scores, labels, { names = { "cat", "émeu", "x" } })
   assert.same({ { 2, 1, 0 }, { 1, 1, 0 }, { 1, 0, 1 } }, matrix.counts:totable())
   assert.equal(
      table.concat({
         "true \\ predicted  cat  émeu  x",
         "             cat    2     1  0",
         "            émeu    1     1  0",
         "               x    1     0  1",
      }, "\n"),
      tostring(matrix)
   )
   assert.same({ { 1, 1 }, { 2, 2 } }, metrics.confusion_matrix(chances, truths).counts:totable())
   assert.raises("1 names for 3 classes", metrics.confusion_matrix, scores, labels, { names = { "a" } })
   assert.raises("more than the limit", metrics.confusion_matrix, labels * 100000, labels)
end)

describe("in evaluate and fit, a metric", function()
   local identity = grain.chain.Sequential({ grain.detach })

   local function evaluate(output, target, loss, list)
      local data = grain.data.loader({ output, target }, { batch_size = 4 })
      return grain.evaluate(identity, { data = data, loss = loss, metrics = list })
   end

   it("is over all the batches together", function()
      local list =
         { "accuracy", "perplexity", "precision", "recall", grain.metrics.f1, "auc", "confusion_matrix" }
      list.top2 = { "top_k", k = 2 }
      local row = evaluate(scores, labels, grain.cross_entropy, list)
      for _, name in ipairs({ "accuracy", "perplexity", "precision", "recall", "f1", "auc" }) do
         assert.close(metrics[name](scores, labels), row[name])
      end
      assert.close({ 5 / 7, math.log(row.perplexity) }, { row.top2, row.loss })
      assert.same({ { 2, 1, 0 }, { 1, 1, 0 }, { 1, 0, 1 } }, row.confusion_matrix.counts:totable())
   end)

   it("reads labels in the output's shape by the whole pass, or by the loss", function()
      local list = { "accuracy", "auc", f1 = { "f1", average = "macro" } }
      for size = 1, 5 do
         local data = grain.data.loader({ tagged, tags }, { batch_size = size })
         local row = grain.evaluate(identity, { data = data, loss = grain.mse_loss, metrics = list })
         assert.close({ 2 / 3, 0.5, 0.452381 }, { row.accuracy, row.auc, row.f1 }, 1e-5)
      end
      assert.equal(4 / 7, evaluate(scores, hot:to("float32"), grain.chain.BCEWithLogits(), list).accuracy)
      assert.equal(4 / 7, evaluate(scores, hot * 0.7 + 0.1, grain.cross_entropy, list).accuracy)
   end)

   it("keeps every reading of such labels in its tallies", function()
      local EpochStats = require "grain.train.epoch_stats"
      local measures = require "grain.train.metric_specs"("fit", { "auc", { "f1", average = "macro" } })
      local all = EpochStats.new(measures)
      for _, rows in ipairs({ { 1, 2 }, { 3, 3 } }) do
         local part = EpochStats.new(measures)
         part:update_metrics(tagged:narrow(1, unpack(rows)), tags:narrow(1, unpack(rows)), rows[2])
         all:add_tallies(part:tallies())
      end
      assert.close({ 0.5, 0.452381 }, { all:row().auc, all:row().f1 }, 1e-5)
   end)

   it("may be a function, which is averaged per sample", function()
      local row = evaluate(chances, truths, grain.mse_loss, {
         gap = function(output, target)
            return (output - target):abs():mean()
         end,
      })
      assert.close((0.1 + 0.4 + 0.7 + 0.7 + 0.3 + 0.9) / 6, row.gap)
   end)

   it("ignores the labels that the loss chain ignores", function()
      assert.equal(
         3 / 5,
         evaluate(scores, labels, grain.chain.CrossEntropy({ ignore_index = 1 }), { "accuracy" }).accuracy
      )
   end)

   it("takes logits when the loss does", function()
      for _, loss in ipairs({ grain.binary_cross_entropy_with_logits, grain.chain.BCEWithLogits() }) do
         assert.equal(2 / 6, evaluate(chances - 0.65, truths, loss, { "accuracy" }).accuracy)
      end
   end)

   it("is checked", function()
      local function rejects(text, list)
         assert.raises(text, evaluate, scores, labels, grain.cross_entropy, list)
      end
      rejects("unknown metric 'acuracy' (did you mean 'accuracy'?)", { "acuracy" })
      rejects("top_k: 'k' must be", { { "top_k", k = 0 } })
      rejects("give a function in 'metrics' a name", { print })
      rejects("the name 'loss' is taken", { loss = "f1" })
      rejects("a metric is a name", { 3 })
      rejects("the metric 'x' must return one number", {
         x = function(output)
            return output
         end,
      })
   end)
end)
